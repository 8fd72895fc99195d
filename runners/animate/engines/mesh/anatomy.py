"""Names for groups of the tracker's landmarks. Lists run from the picture's left to its right."""

import numpy as np

SKIN_POINTS = 468  # the ten landmarks after these are the irises

# fmt: off
# Skin that lies on bone: the nose, the eyes' corners, the forehead, cheekbones and temples.
RIGID = [
    6, 168, 197, 195, 122, 351, 33, 133, 362, 263, 10, 109, 338, 67, 297, 54, 284,
    21, 251, 162, 389, 127, 356, 234, 454, 143, 372, 5, 4, 1, 116, 345,
]
# Clockwise from the top of the forehead.
OUTLINE = [
    10, 338, 297, 332, 284, 251, 389, 356, 454, 323, 361, 288, 397, 365, 379, 378, 400, 377,
    152, 148, 176, 149, 150, 136, 172, 58, 132, 93, 234, 127, 162, 21, 54, 103, 67, 109,
]
UPPER_LIDS = [[33, 246, 161, 160, 159, 158, 157, 173, 133],
              [362, 398, 384, 385, 386, 387, 388, 466, 263]]
LOWER_LIDS = [[33, 7, 163, 144, 145, 153, 154, 155, 133],
              [362, 382, 381, 380, 374, 373, 390, 249, 263]]
# fmt: on
IRISES = [[468, 469, 470, 471, 472], [473, 474, 475, 476, 477]]  # the centre, then the rim
EYES = np.concatenate([UPPER_LIDS, LOWER_LIDS, IRISES], axis=1)

# For each brow, its lower edge and then its upper one, from the outer end to the inner.
BROW_EDGES = [
    [[46, 53, 52, 65, 55], [70, 63, 105, 66, 107]],
    [[276, 283, 282, 295, 285], [300, 293, 334, 296, 336]],
]
BROWS = [[53, 52, 65], [295, 282, 283]]  # the middles of their lower edges
INNER_BROWS = [55, 285]

UPPER_LIP = [78, 191, 80, 81, 82, 13, 312, 311, 310, 415, 308]
LOWER_LIP = [78, 95, 88, 178, 87, 14, 317, 402, 318, 324, 308]
OUTER_UPPER_LIP = [61, 185, 40, 39, 37, 0, 267, 269, 270, 409, 291]
OUTER_LOWER_LIP = [61, 146, 91, 181, 84, 17, 314, 405, 321, 375, 291]
UNDER_LIP = [43, 106, 182, 83, 18, 313, 406, 335, 273]  # skin, along all but that lip's corners
LOWER_LIP_FLESH = [180, 85, 16, 315, 404, 179, 86, 15, 316, 403]
INNER_LIPS = UPPER_LIP + LOWER_LIP
OUTER_LIPS = OUTER_UPPER_LIP + OUTER_LOWER_LIP

EARS = [234, 454]
CHIN = [176, 148, 152, 377, 400, 171, 175, 396, 199]
JAW_LINE = OUTLINE[11:26]  # from hinge to hinge
JAW_CORNERS = [172, 397]
JAW = CHIN + JAW_LINE
NOSE = [1, 2, 4, 98, 327]
NOSE_RIDGE = [1, 4, 6, 195]
CHEEKS = [50, 101, 205, 36, 280, 330, 425, 266]
BARE_SKIN = [*CHEEKS, 151, 195]
CHEEK_MIDDLES = [50, 280]
SCALP = OUTLINE[-8:] + OUTLINE[:9]  # the outline from ear to ear, over the top
