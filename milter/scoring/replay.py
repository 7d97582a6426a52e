"""Teaching a model a whole sequence of messages."""

from collections.abc import Callable, Iterable, Iterator

from milter.message.features import Features
from milter.scoring.lesson import Lesson
from milter.scoring.model import Model
from milter.scoring.verdict import Verdict

Example = tuple[Features, bool, bool]  # features, spam, assumed


def train(
    model: Model, examples: Iterable[Example], refetch: Callable[[list[int]], Iterable[Features]]
) -> list[Lesson]:
    lessons = [model.learn(*example) for example in examples]
    model.calibrate(lessons)
    return lessons


def score_then_learn(model: Model, examples: Iterable[Example]) -> Iterator[Verdict]:
    lessons: list[Lesson] = []
    due = 20
    for example in examples:
        yield model.verdict(example[0])
        lessons.append(model.learn(*example))
        if len(lessons) >= due:
            model.calibrate(lessons)
            due += due // 20
