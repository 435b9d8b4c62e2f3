"""The abbreviations, words and endings by which scientific names and ranks are recognised.

Each string is a fragment of a regular expression. An alternation needs a group around it.
"""

import re

HYBRID_SIGN = "[×x]"
UNNAMED_SPECIES = "sp|spp|spec"
UNCERTAIN_QUALIFIERS = "cf|aff"
INFRAGENERIC_RANKS = "sect|subsect|subg|subgen|ser"
INFRASPECIFIC_RANKS = "subsp|subspecies|ssp|nothosubsp|var|subvar|forma|f"
CANONICAL_RANKS = {"subspecies": "subsp", "ssp": "subsp", "forma": "f"}
SPECIES_GROUP_WORDS = "agg|aggr|aggregate|complex"
# What follows a genus, unless the capitalised word is an author, as in "Smith and Jones".
EPITHET_START = r"(?:[×x] ?)?(?!(?:and|del|de[nr]|fil|v[ao]n)\b)[a-z]{3}"

# These three describe the value of a rank column, in lower case and without punctuation.
HIGHER_RANK = re.compile(
    "(?:sub|super|infra|parv|epi|notho|zoo|zoosub)?"
    "(?:genus|family|tribe|order|class|phylum|division|kingdom|section|series)(?:hybrid)?"
    f"|{INFRAGENERIC_RANKS}|gen|fam|subfam|ord|domain|stateofmatter|unknown"
    "|supragenericname|infragenericname"
)
SPECIES_GROUP_RANK = re.compile("(?:species)?(?:complex|aggregate|group)|agg")
LOWER_RANK = re.compile("subsp|ssp|var|form|^f$|cultivar|infraspec|infrasubspec|^hybrid")

HIGHER_TAXON_ENDINGS = ("aceae", "oideae", "opsida", "phyta")
LATIN_ENDINGS = (
    "[aiox]|(?:a|ens|al|ar|il|str|in)e(?<!pine)|[aeiouy]s|[nop]s|um|[aeou]r|[eo]n"
    "|(?:caul|form|corn|nerv|moll|perenn|inerm|commun|dulc|suav|laev|brev|grand|virid|trist|tenu"
    "|agrest|^acr|^mit|^rud|^lev|syc)e"
)
UNAMBIGUOUS_LATIN_ENDINGS = "a|um|us|is|ii|ae|[ae]ns|oides|ense|[a-z]{4}a[lr]e"  # rare in English
ENGLISH_ENDINGS = ("er", "ar", "on", "en", "s")  # Latin too, but also of alder, aspen and mites
ENGLISH_NOUN_ENDINGS = ("er", "ar", "o")  # of one-word names: alder, poplar, tomato
NON_GENUS_WORDS = frozenset(
    "black blue brown common english european giant great greater green healthy large lesser "
    "little orange pink purple red small sweet water white wild yellow african alpine american "
    "asian australian california canadian cape chinese creeping dwarf eastern false field french "
    "garden golden himalayan indian italian japanese korean marsh meadow mexican mountain northern "
    "oriental persian scarlet siberian silver southern spanish spring tree western "
    "winter wood alaska arizona carolina florida louisiana oregon poison texas virginia".split()
)

AUTHOR_PARTICLES = frozenset("& ex et al. in f. fil. de del der den du da di la le van von".split())
# Not derived from the ranks above, as "Ser." is the author Seringe and "F." is an initial.
NON_AUTHOR_WORDS = frozenset("aff agg cf cv dr gp mr mrs no sp spp ssp st subsp var".split())

# The rest serves to find names in free text. The RARE endings are also those of many ordinary
# words, so at most one word of a name may have one.
GENUS_ENDINGS = (
    "a|um|(?<!o)us|is|[aeiy]x|(?<![aeo])ys|ops|aster|ides|odes|ceras"
    "|(?:od|dendr|pog|stem|carp|phyt|chit|ger|cod|til)on"
    "|^(?:abies|acer|agave|aloe|impatiens|juglans|papaver|plantago|ribes|senecio|solidago)"
)
RARE_GENUS_ENDINGS = "[iox]|(?<!iz|iv|at|nc|ur|bl)es?(?<!ies)|[ao]s|(?<![st]i)on|en|[aeo]r|ns|al"
EPITHET_ENDINGS = (
    "a|um|(?<!o)us|is|ii|ae|(?<![aei])[ae]ns|[ie]ens|radians|[io]des|ense|color|ceps|frons|ior"
    "|[a-z]{3}(?:al|ar|il|str|form|corn|nerv|caul)e|aster|i[fg]er|ipes|stachys"
    "|(?:od|dendr|carp|phyll|anth|sperm|stachy|xyl|caul|siph|leuc)o[ns]"
    "|^(?:acre|asper|commune|dulce|glaber|grande|ilex|inerme|integer|laeve|major|minor|molle|niger"
    "|perenne|robur|ruber|scaber|suber|tenue|viride)"
)
RARE_EPITHET_ENDINGS = "[iox]|[ao]s|(?<![aeo])ys|ops|^abies|anthes|[a-z]{3}(?:ar|or)ine"
NON_EPITHET_ENDINGS = "[ywk]|ing|e[ed]|[cst]h|[nr]d|[^aeiouynp]s"  # English, and never Latin
# These are rare in the names of people and places, so they make an epithet of a capitalised word.
TYPICAL_EPITHET_ENDINGS = (
    "[aei]nsis|oides|ii|[ae]ns|(?:foli|flor|ifer|phyll|carp|atic|os|at)(?:a|um|us)|[a-z]al[ie]s"
    "|aris|estris|ustris|ense"
)
# The first part of a hyphenated epithet, whose hyphen a file name may have lost.
COMPOUND_EPITHET_PREFIXES = frozenset(
    "agnus barba bella bona bonus bursa capillus caput crista crus dens ferrum filix flos herba "
    "lacryma morsus nidus noli novae novi nux oculus pecten pes pseudo sancti speculum spica spina "
    "uva".split()
)
# These are listed whole, as their first part is also a genus.
COMPOUND_EPITHETS = frozenset(
    "adiantum-nigrum anagallis-aquatica ficus-indica linum-stellatum plantago-aquatica "
    "rosa-sinensis ruta-muraria vitis-idaea".split()
)
# Crops and widespread plants that the endings and `ORDINARY_WORDS` would reject.
IRREGULAR_BINOMIALS = frozenset(
    "arundo-donax cajanus-cajan cirsium-acaule citrus-limon cynodon-dactylon diospyros-kaki "
    "galium-aparine glycine-max lens-culinaris manihot-esculenta nerium-oleander panax-ginseng "
    "persicaria-hydropiper polygonum-hydropiper zea-mays".split()
)
# The `ORDINARY_WORDS` that are epithets after a clear genus, as in "Stellaria media".
ORDINARY_EPITHETS = frozenset({"media", "minus", "serra"})
# Words in photographers' keywords and file names that are neither a genus nor an epithet.
ORDINARY_WORDS = frozenset(
    """and are area autumn back bark berries blossom blossoms branch branches bud buds bush camera
    campus canon catkin catkins close closeup collection cone cones copia copy crop cropped data
    detail digital drone dsc edit edited extra family fauna fiore fiori flor flora flores flower
    flowering flowers focus foglia foglie folha foliage for foto fotos from fruit fruits fruta fruto
    fungi fungus garden gardens genus habit habitat has herbarium his hoja hojas hortus hybrid idea
    image images img iphone leaf leaves lens macro media micro minus natura nature near new nikon
    not orto panorama photo photos pianta plant planta plantae plantas plants plus portrait sample
    seed seedling seedlings seeds shrub species specimen spring status stem studio summer test the
    this tree trees trunk twig twigs under underside versus via video view virus was winter with
    arboretum museum casa costa isla isola playa punta santa santo serra sierra terra tierra villa
    subsp ssp var forma agg maybe probably possibly""".split()
)
UNCERTAINTY_WORDS = (
    f"{UNCERTAIN_QUALIFIERS}|{SPECIES_GROUP_WORDS}|maybe|perhaps|possibl[ey]|probabl[ey]|prob"
    "|likely|unsure|uncertain|unconfirmed|doubtful|misidentified|wrong|not|vs|versus|or|hybrid"
    "|lookalike|look[ -]alike|nicht|oder|evtl|vermutlich|unsicher"
)
WORDS_BEFORE_OTHER_TAXON = (
    "on|under|near|with|and|beside|behind|among|like|similar to|next to|no|non|host|auf|unter|sur"
)
WORDS_BEFORE_SECOND_TAXON = "x|and|und"
