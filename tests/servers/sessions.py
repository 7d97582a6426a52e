"""A service and its sessions, without sockets."""

from types import SimpleNamespace

from milter.config import Address, Limits, MilterSettings, ModelSettings, Settings
from milter.scoring.model import Model
from milter.servers.milter.conversation import Conversation
from milter.servers.service import Service

UNTRAINED = Model(ModelSettings())


def service(model=UNTRAINED, subject_tag="", limits=None, trial=False, **milter):
    listener = MilterSettings(Address("127.0.0.1:8894"), **milter)
    limits = Limits(**limits or {})
    return Service(Settings(subject_tag=subject_tag, trial=trial, limits=limits, milter=listener), model)


class Answered(Conversation):
    """A milter conversation whose messages are scored at once, without an event loop."""

    def receive(self, data):
        replies = super().receive(data)
        return replies + self.answer(self._session.decide(self.question)) if self.question else replies


def connect(service, address="127.0.0.1", hang_up=None):
    return service.open("milter", SimpleNamespace(get_extra_info=lambda _: (address, 1024)), hang_up)
