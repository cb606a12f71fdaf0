"""Single words and rare terms for the shipped model. Both lists are model-labelled."""

# The commonest words in Multi30k's validation set that are mostly nouns or adjectives.
_COMMONEST = """
man woman people black young white blue men shirt boy street dog girl group red front child large
water women brown children yellow green person small other little girls hat beach crowd wall ball
asian road pink camera t-shirt jacket hair snow game building boat dogs sidewalk table field hand
bike orange microphone old picture city park face older shorts room bench stage sunglasses air dirt
suit blond car shirts kids tree boys gray floor guitar day lady coat top male band race mouth hands
dress purple jeans player store lake ground baseball grass busy construction baby football
background clothing bag lot bar workers elderly back colorful area ready cap striped brick pool
glasses soccer food chair sign middle rock adults trees restaurant glass leaves train clothes class
horse head fountain trick bicycle pants helmet bright market wooden rope dark line side outfit
painting sun crowded volleyball uniform music instrument guy toddler wet couple frisbee fence corner
costume mountain female apron body paint board subway show stone book public light deep hill ramp
chairs suits full right stick hats sweater bus house party long sand bed big skateboard country
phone grassy tan marathon biker home track indian worker cement parade
"""
COMMONEST = _COMMONEST.split()

# A word, a rare synonym of its translation, and that translation.
SYNONYMS = {
    "dog": ("Köter", "Hund"),
    "park": ("Garten", "Park"),
    "man": ("Kerl", "Mann"),
    "woman": ("Dame", "Frau"),
    "boy": ("Knabe", "Junge"),
    "girl": ("Mädel", "Mädchen"),
    "street": ("Gasse", "Straße"),
    "bike": ("Drahtesel", "Fahrrad"),
    "beach": ("Gestade", "Strand"),
    "hat": ("Deckel", "Hut"),
    "shirt": ("Leibchen", "Hemd"),
    "child": ("Sprössling", "Kind"),
    "ball": ("Kugel", "Ball"),
    "water": ("Nass", "Wasser"),
    "building": ("Bauwerk", "Gebäude"),
    "car": ("Karre", "Auto"),
    "table": ("Tafel", "Tisch"),
    "jacket": ("Joppe", "Jacke"),
    "guitar": ("Klampfe", "Gitarre"),
    "horse": ("Gaul", "Pferd"),
}
