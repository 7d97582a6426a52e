"""Teaching a model a whole sequence of messages, none of which is kept in memory."""

from collections.abc import Callable, Iterable, Iterator

from milter.message.features import Features
from milter.scoring.lesson import Basis, Lesson
from milter.scoring.model import Model
from milter.scoring.verdict import Verdict

Example = tuple[Features, bool, Basis]  # the bool: whether it is spam


def train(
    model: Model, examples: Iterable[Example], refetch: Callable[[list[int]], Iterable[Features]]
) -> list[Lesson]:
    """Learn and calibrate. `refetch` gives the features of the examples at some positions again."""
    lessons, meant = [], []
    for position, (message, spam, basis) in enumerate(examples):
        lessons.append(model.learn(message, spam, basis))
        if basis == "meant":
            meant.append(position)
    model.calibrate(lessons)
    # The threshold is known only now, and later messages may have undone what a hard one taught.
    hard = [at for at in meant if model.ready and not model.is_firm(lessons[at].score or 0, lessons[at].spam)]
    for position, message in zip(hard, refetch(hard), strict=True):
        lessons[position] = model.insist(message, lessons[position])
    return lessons


def score_then_learn(model: Model, examples: Iterable[Example]) -> Iterator[Verdict]:
    """The verdict that each example gets from those before it."""
    lessons: list[Lesson] = []
    due = 20
    for example in examples:
        yield model.verdict(example[0])
        lessons.append(model.learn(*example))
        if len(lessons) >= due:  # a fit takes time in proportion to the lessons, so they grow rarer
            model.calibrate(lessons)
            due += 5 + due // 20
