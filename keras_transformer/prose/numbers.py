"""Whether a translation has kept the value of each number of its sentence."""

import tensorflow as tf

from keras_transformer.prose.characters import lower, plain
from keras_transformer.prose.lexer import LETTER, NUMBER, STAND_IN
from keras_transformer.support.vectors import counts_in, cut_after, matches, occurrence, places

_WITH_A_DECIMAL_POINT = ("ar", "bn", "en", "he", "hi", "ja", "ko", "ms", "sw", "ta", "th", "zh")
_CURRENCIES = {
    "$": "dollars?|usd",
    "€": "euros?|eur",
    "£": "pounds?|pfund|livres?|gbp",
    "¥": "yen|jpy",
}
_NO_NUMBER = (
    rf"{STAND_IN}|\pL*\p{{Ll}}\d+|\d+\p{{Lu}}\p{{Ll}}+"  # digits that stick to another word
)
_SCALE = r"(?:[mbt]\pL*(?:llion|lliard)\pL*|mio\.|mrd\.) (?:de |d')?"
# English, German and French, from one to twelve. Only the German stems take endings.
_WORDS = [
    ("one|first|premi(?:er|ère)|eins", "erst"),  # an article may be there for another word
    ("two|second|deux|deuxième", "zwei|beid"),
    ("three|third|trois|troisième", "drei|dritt"),
    ("four|fourth|quatre", "vier"),
    ("five|fifth|cinq", "fünf"),
    ("six|sixth", "sechs"),
    ("seven|seventh|sept", "sieben|siebt"),
    ("eight|eighth|huit", "acht"),
    ("nine|ninth|neuf", "neun"),
    ("ten|tenth|dix", "zehn"),
    ("eleven|eleventh|onze", "elf"),
    ("twelve|twelfth|douze", "zwölf"),
]
_ENDING = r"(?:t?e[mnrs]?|(?:mal|fach|jährig|monatig|tägig|stündig)\pL*)?"


class Numbers:
    """For these two languages. One that is unknown is taken to be English, or to differ from it."""

    def __init__(self, source: str | None, target: str | None) -> None:
        self._source_has_point = (source or "en")[:2] in _WITH_A_DECIMAL_POINT
        self._target_has_point = (
            target[:2] in _WITH_A_DECIMAL_POINT if target else not self._source_has_point
        )

    def kept(
        self, tokens: tf.Tensor, chosen: tf.Tensor, owners: tf.Tensor, translations: tf.Tensor
    ) -> tf.Tensor:
        """For each number, `chosen` among the `tokens`, whether its owner's translation has it.

        It may stand there as it was typed, with that language's separators, or as a word.
        """
        numbers = _tidy(tf.gather(tokens, chosen))
        found, rows = cut_after(_with_signs(translations), f"{_NO_NUMBER}|{NUMBER}|{LETTER}+|.")
        words, digits = _keys(rows, _as_digits(found)), places(matches(found, NUMBER))
        found, rows = _tidy(tf.gather(found, digits)), tf.gather(rows, digits)
        amounts = places(matches(found, r"\p{Sc}.*"))  # a bare number may have gained a currency
        bare = tf.strings.regex_replace(tf.gather(found, amounts), r"^\p{Sc}", "")
        found, rows = tf.concat([found, bare], 0), tf.concat([rows, tf.gather(rows, amounts)], 0)

        typed, values = (
            _keys(owners, numbers),
            _keys(owners, _value(numbers, self._source_has_point)),
        )
        as_typed = counts_in(typed, _keys(rows, found))
        by_value = counts_in(values, _keys(rows, _value(found, self._target_has_point)))
        times = tf.strings.regex_replace(tf.strings.regex_replace(found, r"\.", ":"), ":00$", "")
        in_24_hours = counts_in(_keys(owners, _in_24_hours(numbers)), _keys(rows, times))
        counts = tf.maximum(as_typed, by_value) + counts_in(typed, words) + in_24_hours
        return counts > occurrence(values)


def _keys(rows: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
    return tf.as_string(rows) + " " + numbers


def _with_signs(texts: tf.Tensor) -> tf.Tensor:
    """With a currency's sign right after its number, as "5$" for "5 million dollars"."""
    texts = tf.strings.regex_replace(texts, r"(\d) Uhr (?:nachmittags|abends)", r"\1 pm")
    for sign, names in _CURRENCIES.items():
        amount = rf"(?i:(\d)[\p{{Zs}}-]?(?:{_SCALE})?(?:(?:US-)?(?:{names})\b|[{sign}]\B))"
        texts = tf.strings.regex_replace(texts, amount, rf"\1{sign} ")
    return texts


def _tidy(numbers: tf.Tensor) -> tf.Tensor:
    """With plain dashes and spaces, any currency first and as its sign, and a plain "pm"."""
    numbers = tf.strings.regex_replace(lower(plain(numbers)), r" ?([ap])\.?m", r"\1m")
    for sign, names in _CURRENCIES.items():
        numbers = tf.strings.regex_replace(numbers, names, sign)
    return tf.strings.regex_replace(numbers, r"^(.*?) ?(\p{Sc}) ?", r"\2\1")


def _value(numbers: tf.Tensor, has_point: bool) -> tf.Tensor:
    """With no separators of thousands, and "d" as the decimal sign. Any other form stays."""
    decimal, thousands = (r"\.", "[,' ]") if has_point else (",", "[.' ]")
    one = rf"(?:[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+|\d*)(?:{decimal}\d+)?"
    is_quantity = matches(numbers, rf"\p{{Sc}}?[-+±]?{one}(?:-{one})?(?:[eE][-+]?\d+)?")
    values = tf.strings.regex_replace(
        tf.strings.regex_replace(numbers, thousands, ""), decimal, "d"
    )
    return tf.where(is_quantity, values, numbers)


def _as_digits(words: tf.Tensor) -> tf.Tensor:
    different, index = tf.unique(lower(words))
    found = [matches(different, f"{whole}|(?:{stems}){_ENDING}") for whole, stems in _WORDS]
    values = tf.argmax(tf.cast(tf.stack([different != different, *found]), tf.int32))
    return tf.gather(tf.where(values > 0, tf.as_string(values), ""), index)


def _in_24_hours(numbers: tf.Tensor) -> tf.Tensor:
    """As "19:30" for "7:30pm", and "19" for "7pm". What is no such time becomes empty."""
    hours = {f"{hour}pm": hour % 12 + 12 for hour in range(1, 13)} | {"12am": 0}
    keys = tf.strings.regex_replace(numbers, r"^0?(\d+)(?:[:.]\d\d)?", r"\1")
    is_hour = keys[:, None] == list(hours)
    hour = tf.as_string(tf.gather(list(hours.values()), tf.argmax(tf.cast(is_hour, tf.int32), 1)))
    minutes = tf.strings.regex_replace(numbers, r"^\d+(?:[:.]00)?|[ap]m$", "")
    return tf.where(
        tf.reduce_any(is_hour, 1), hour + tf.strings.regex_replace(minutes, r"\.", ":"), ""
    )
