"""Codes a structure by its name, from the tables of DICOM Part 16 as pydicom holds them.

A structure that the tables lack gets the nearest broader code. An unknown name is "Tissue".
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from pydicom.sr.codedict import codes

from .tags import item_of

# From a name without its side to pydicom's keyword, and after a space that of the region around it.
# A name that is a keyword of the segmentation tables, such as "urinary bladder", needs no line.
_KEYWORDS = {
    "accumbens( area)?": "NucleusAccumbens",
    "caudate": "CaudateNucleus",
    "cerebellum cortex": "CerebellarCortex",
    "cerebellum white matter": "CerebellarWhiteMatter",
    "csf": "CerebrospinalFluid",
    "inf(erior)? lat(eral)? vent(ricle)?": "InferiorHornOfLateralVentricle",
    "pallidum": "GlobusPallidus",
    "ventral ?dc": "VentralDiencephalon",
    # FreeSurfer's Desikan-Killiany parcels. The tables have only two of them, and the lobes.
    "entorhinal": "EntorhinalCortex",
    "(superior|(caudal|rostral) ?middle|(lateral|medial) ?orbito) ?frontal|frontal ?pole"
    "|pars ?(opercularis|orbitalis|triangularis)|p(re|ara)central": "CerebralCortex FrontalLobe",
    "(superior|inferior) ?parietal|supramarginal"
    "|postcentral|precuneus": "CerebralCortex ParietalLobe",
    "(superior|middle|inferior|transverse) ?temporal|temporal ?pole|banks ?sts|fusiform"
    "|parahippocampal": "CerebralCortex TemporalLobe",
    "lateral ?occipital|lingual|cuneus|pericalcarine": "CerebralCortex OccipitalLobe",
    "((caudal|rostral) ?anterior|posterior|isthmus) ?cingulate": "CerebralCortex LimbicLobe",
    "atrial appendage": "{Side}AuricularAppendage",
    "autochthon": "ErectorSpinaeMuscle",
    "brachiocephalic trunk": "BrachiocephalicTrunk",
    "brachiocephalic vein": "BrachiocephalicVein",
    "clavicula": "Clavicle",
    "costal cartilages": "CostalCartilage",
    "gluteus (maximus|medius|minimus)": "SkeletalMuscle Buttock",
    "hip": "BoneStructureOfPelvis",
    "iliac vena": "IliacVein",
    "iliopsoas": "SkeletalMuscle Pelvis",
    "intervertebral discs": "Cartilage Spine",
    "ivc": "InferiorVenaCava",
    "kidney cyst": "Cyst Kidney",
    "lung (upper|lower) lobe": r"\1LobeOfLung",
    "lung middle lobe": "MiddleLobeOfRightLung",
    "portal vein and splenic vein": "PortalVein",
    r"rib \d+": "Rib",
    "small bowel": "SmallIntestine",
    "thyroid gland": "Thyroid",
    "urinary bladder": "Bladder",
    r"vertebrae? (c[1-7]|t[1-9]|t1[012]|l[1-5])": r"\1Vertebra",
    "vertebrae? s1": "Vertebra Sacrum",
    "vertebrae": "Vertebra",
}
_CATEGORIES = {"Cyst": "MorphologicallyAbnormalStructure", "CerebrospinalFluid": "BodySubstance"}
_SIDES = {"left": "Left", "lh": "Left", "right": "Right", "rh": "Right"}
_ANATOMY_TABLES = (7192, 7140, 4)  # segmentation's anatomy, brain volumetry, anatomic regions


@dataclass(frozen=True)
class Coding:
    """pydicom's `Code`s for one structure."""

    category: Any
    kind: Any
    side: Any = None
    region: Any = None


def coding_of(name: str) -> Coding:
    words = re.findall(r"[^\W_]+", name.casefold())
    side = next((_SIDES[word] for word in words if word in _SIDES), "")
    plain = " ".join(word for word in words if word not in (*_SIDES, "ctx"))
    keywords = [plain.title().replace(" ", "")]
    for pattern, listed in _KEYWORDS.items():
        if match := re.fullmatch(pattern, plain):
            words = match.expand(listed).format(Side=side).split()
            keywords = [word[0].upper() + word[1:] for word in words]
            kind, *region = map(_code, keywords)
            break
    else:
        kind, region = _code(keywords[0], _ANATOMY_TABLES), []
    if kind is None:
        return Coding(_code("Tissue"), _code("Tissue"))
    category = _code(_CATEGORIES.get(keywords[0], "AnatomicalStructure"))
    return Coding(category, kind, None if side in keywords[0] else _code(side), *region)


def _code(keyword: str, tables: tuple[int, ...] = ()) -> Any:
    """Look a keyword up in the context groups `tables`, or without any in SNOMED's and DICOM's."""
    for collection in [f"cid{number}" for number in tables] or ("SCT", "DCM"):
        if keyword in getattr(codes, collection).dir():
            return getattr(getattr(codes, collection), keyword)
    return None


def code_sequence(code: Any, side: Any = None) -> list[Any]:
    """Return a `Code` as the value of a code sequence, modified by `side` if that is given."""
    item = item_of(CodeValue=code.value, CodingSchemeDesignator=code.scheme_designator)
    item.CodeMeaning = code.meaning
    if side:
        item.SegmentedPropertyTypeModifierCodeSequence = code_sequence(side)
    return [item]
