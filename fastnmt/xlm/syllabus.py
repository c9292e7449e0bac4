"""Which losses teach a translator, given its text, and the order in which they take turns."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from fastnmt.errors import InputError
from fastnmt.xlm.mixture import Lesson
from fastnmt.xlm.names import as_pair, is_pair, languages_of, reverse
from fastnmt.xlm.settings import TranslationSettings

DENOISE, SUPERVISED, BACK_TRANSLATE = "denoise", "supervised", "back-translate"
_FALLEN_WEIGHT = 0.1


class Syllabus:
    """A lesson is named by the direction that it teaches, or by the language that it denoises."""

    def __init__(self, corpora: Sequence[str], directions: Sequence[str] = ()) -> None:
        self._corpora = corpora
        alone = [name for name in corpora if not is_pair(name)]
        paired = [way for name in corpora if is_pair(name) for way in (name, reverse(name))]
        possible = sorted({*paired, *map("-".join, permutations(alone, 2))})
        if not possible:
            raise InputError("a translator needs --pairs, or --text in at least two languages")
        self.directions = (
            sorted({directions} if isinstance(directions, str) else set(directions)) or possible
        )
        for way in self.directions:
            if way not in possible:
                known = ", ".join(possible)
                raise InputError(f"the text cannot teach {way!r}; its directions are {known}")
            if way not in paired and reverse(way) not in self.directions:
                raise InputError(f"without pairs, {way} is learnt only along with {reverse(way)}")
        supervised = [way for way in self.directions if way in paired]
        back = [
            w for w in self.directions if as_pair(w)[1] in alone and reverse(w) in self.directions
        ]
        # Without pairs, only denoising teaches the decoder to read its source at first.
        unpaired = {code for way in back if way not in paired for code in as_pair(way)}
        self.denoising = [Lesson(DENOISE, code) for code in sorted(unpaired)]
        self.translating = [Lesson(SUPERVISED, way) for way in supervised]
        self.translating += [Lesson(BACK_TRANSLATE, way) for way in back]
        self.lessons = self.denoising + self.translating
        for name in corpora:
            if name not in map(self.corpus, self.lessons):
                why = "" if is_pair(name) else f" (back-translation goes from {name} and back)"
                raise InputError(
                    f"nothing would read the {name} text{why}; add directions, or leave it out"
                )

    def corpus(self, lesson: Lesson) -> str:
        """The name of the one that it reads."""
        if lesson.objective != SUPERVISED:
            return languages_of(lesson.name)[-1]
        return lesson.name if lesson.name in self._corpora else reverse(lesson.name)

    def turn(self, settings: TranslationSettings, update: int) -> tuple[Lesson, float]:
        """An update's lesson and its weight. An iteration gives each lesson one update."""
        iteration, place = divmod(update, len(self.lessons))
        falls, ends = settings.denoising_falls, settings.denoising_ends
        if iteration >= ends:
            later = update - ends * len(self.lessons)
            return self.translating[later % len(self.translating)], 1.0
        if place >= len(self.denoising):
            return self.lessons[place], 1.0
        weight = np.interp(iteration, [0, falls, ends], [1, _FALLEN_WEIGHT, 0])
        return self.lessons[place], float(weight)
