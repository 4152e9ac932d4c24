"""Student's interval with the allowance for skew, worked out from the manual's formula."""

import numpy as np
from scipy import stats


def leaning(interval, influences, confidence=0.95):
    """Move out the end toward the long tail. The squares of `influences` add up to the variance."""
    z = stats.norm.ppf((1 + confidence) / 2)
    lean = 3 * np.sum(influences**3) / np.sum(influences**2) * (2 * z**2 + 1) / 6
    return [interval[0] + min(lean, 0), interval[1] + max(lean, 0)]


def influences_on_mean(values):
    values = np.asarray(values)
    return (values - values.mean()) / np.sqrt(len(values) * (len(values) - 1))


def of_mean(values, confidence=0.95):
    plain = stats.ttest_1samp(values, 0).confidence_interval(confidence)
    return leaning(plain, influences_on_mean(values), confidence)


def of_difference(a, b, **options):
    """Of the mean of `b` less that of `a`."""
    plain = stats.ttest_ind(b, a, **options).confidence_interval()
    influences = -influences_on_mean(a), influences_on_mean(b)
    unequal, unlike = (abs(x - y) / (x + y) for x, y in ((len(a), len(b)), [side @ side for side in influences]))
    share = np.clip(max(unequal / 0.5, (unlike - 0.4) / 0.3), 0, 1)  # Like sides' skews cancel.
    return plain + share * (np.array(leaning(plain, np.concatenate(influences))) - plain)
