"""Teaching a model a whole sequence of messages, few of which are kept in memory."""

from collections.abc import Iterable, Iterator

from milter.scoring.lesson import Lessons
from milter.scoring.model import Model
from milter.scoring.verdict import Verdict
from nbcore.online import Samples

# Messages that are learnt together are scored without each other, so they must be few beside the rest.
MAX_STEP, STEP_SHARE = 64, 1 / 16
# The first messages were scored, and believed, by a model that knew nothing. They get a second look.
REVISITED_SHARE, MIN_REVISITED, MAX_REVISITED = 0.25, 100, 1000


def train(model: Model, batches: Iterable[Samples], lessons: Lessons) -> None:
    """Teach an empty model the messages of `batches`, which have a lesson each, and calibrate it."""
    classifier = model.classifier
    revisited = min(max(len(lessons) * REVISITED_SHARE, MIN_REVISITED), MAX_REVISITED)
    first: list[tuple[Samples, Lessons]] = []
    done = 0
    for batch in batches:
        start = 0
        while start < len(batch):
            samples = batch[start : start + min(int(done * STEP_SHARE) + 1, MAX_STEP)]
            theirs = lessons[done : done + len(samples)]
            classifier.learn(samples, theirs)
            if done < revisited:
                first.append((samples, theirs))
            start, done = start + len(samples), done + len(samples)
    for samples, theirs in first:
        classifier.unlearn(samples, theirs)
        classifier.learn(samples, theirs)
    model.calibrate(lessons)


def score_then_learn(model: Model, batches: Iterable[Samples], lessons: Lessons) -> Iterator[Verdict]:
    """The verdict that each message gets from those before it."""
    done, due = 0, 20
    for batch in batches:
        for at in range(len(batch)):
            sample, lesson = batch[at : at + 1], lessons[done : done + 1]
            verdict = model.verdict_for(float(model.points(sample)[0]))
            yield verdict
            model.classifier.learn(sample, lesson)
            done += 1
            if done >= due or not model.calibration.ham:
                model.calibrate(lessons[:done])
                due = done + 5 + done // 20  # a fit takes time in proportion to the lessons
