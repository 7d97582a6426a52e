"""What to expect of a model, and how far that can be trusted."""

from math import sqrt
from typing import NamedTuple

from milter.scoring.calibration import Share
from milter.scoring.model import Model
from milter.scoring.threshold import at_score

MIN_MISSES = 15  # behind an estimate; with fewer, chance alone could halve or double it
MIN_MISSES_IN_A_TEST = 50  # a test on old mail says less: new spam will differ from it
MIN_JUDGED = 100  # spam judged as it came; with less, the scores from the last rebuild say more
MAX_LEFT = 0.5  # if people leave more of the misses unreported, too much of their number is guesswork
LOW_CATCH_RATE = 0.75
ENOUGH_TO_LEARN = 200  # of each class


class Outlook(NamedTuple):
    ham_loss: float
    catch_rate: float | None  # None if it cannot be told to within a factor of two of the spam missed
    basis: str  # a sentence on what the estimates rest on
    warnings: list[str]  # each says what would help


def outlook(model: Model) -> Outlook:
    """For a model that is ready."""
    calibration = model.calibration
    ham_loss = at_score(calibration.ham_lost, model.threshold) / max(calibration.ham, 1)
    tested = Share(calibration.spam - at_score(calibration.spam_caught, model.threshold), calibration.spam)
    as_it_came = calibration.recent.spam >= MIN_JUDGED
    missed, spam = share = calibration.recent if as_it_came else tested
    source = "judged as they came" if as_it_came else "scored without their own labels"
    basis = f"about {missed:,.0f} misses in {spam:,.0f} spam, {source}"
    catch_rate = None
    if missed < (MIN_MISSES if as_it_came else MIN_MISSES_IN_A_TEST) and missed < spam / 2:
        basis = f"How much spam is missed is not known yet: so far, {basis}."
    elif calibration.left_in_inbox > MAX_LEFT:
        basis = "How much spam is missed is not known: people leave most of it in their inbox."
    else:
        catch_rate = 1 - missed / max(spam, 1)
        basis = f"From {basis}. The true share missed may be half or twice as large."
    return Outlook(ham_loss, catch_rate, basis, _warnings(model, share))


def _warnings(model: Model, share: Share) -> list[str]:
    (spam, ham), calibration, warnings = model.counts, model.calibration, []
    if min(spam, ham) < ENOUGH_TO_LEARN:
        advice = f"Teach it {ENOUGH_TO_LEARN} or more {'spam' if spam < ham else 'good messages'}"
    else:
        advice = "Ask people to move missed spam to Junk, and look at `nbmilter labels --doubtful`"
    beyond_chance = share.missed - sqrt(max(share.missed, 0)) > (1 - LOW_CATCH_RATE) * share.spam
    if share.spam and beyond_chance:
        caught = 1 - share.missed / share.spam
        warnings.append(f"It catches only about {caught:.0%} of spam. {advice}.")
    recent, earlier = calibration.recent, calibration.earlier
    if earlier.spam and recent.spam:
        expected = recent.spam * earlier.missed / earlier.spam
        if recent.missed > 1.5 * expected + 3 * sqrt(expected + 1):
            before, now = (1 - each.missed / each.spam for each in (earlier, recent))
            warnings.append(f"The share of spam caught has fallen from {before:.0%} to {now:.0%}. {advice}.")
    return warnings
