"""What every reader of a corpus returns."""

from collections.abc import Generator, Iterable, Iterator

from keras_transformer.data.languages import Codes, Language, codes_of, from_code
from keras_transformer.support.progress import notice

Reader = Generator[tuple[str, str], None, Codes | None]  # yields pairs, and returns their languages


class PairStream(Iterator[tuple[str, str]]):
    """Pairs of a source and a target, which are read once, as they are asked for.

    Attributes:
        languages: The source's and the target's codes, such as `("en", "pt-br")`, if the corpus
            names two different languages. It is None until the last pair has been read.
    """

    def __init__(self, reader: Reader) -> None:
        self.languages: Codes | None = None
        self._reader = reader

    def __next__(self) -> tuple[str, str]:
        try:
            return next(self._reader)
        except StopIteration as end:
            self.languages = self.languages or end.value
            raise StopIteration from None

    @classmethod
    def chain(cls, streams: Iterable["PairStream"]) -> "PairStream":
        """One stream after another, with the languages of those that name any.

        `en-us,de` and `en-gb,de` agree on `en,de`. Files may also disagree, as they do for a model
        of several languages or of both directions. Then there are no `languages`, with a notice.
        """
        return cls(_chained(streams))


def _chained(streams: Iterable[PairStream]) -> Reader:
    named: list[Codes] = []
    for stream in streams:
        yield from stream
        if stream.languages and stream.languages not in named:
            named.append(stream.languages)
    if len(named) < 2:
        return named[0] if named else None
    if not (agreed := codes_of(*map(_shared, zip(*named, strict=True)))):
        listed = " and ".join(map(",".join, named))
        notice(f"The files name different languages, {listed}, so the corpus as a whole has none.")
    return agreed


def _shared(codes: Iterable[str]) -> Language | None:
    first, *others = filter(None, map(from_code, codes))
    if any(other.code != first.code for other in others):
        return None
    variety = (subtag for subtag in first.variety if all(subtag in o.variety for o in others))
    return Language(first.code, tuple(variety))
