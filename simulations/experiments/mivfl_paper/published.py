"""The figures printed in the MI-VFL paper (Xing, Zheng, Li, Wu and Chen)."""

# FIA of MI-VFL, and the best FIA of SHAP, LIME and Saliency.
TABLE_2 = {
    "D1-2": (100.0, 100.0),
    "D2-2": (92.8, 98.5),
    "D3-2": (75.7, 64.8),
    "D1-5": (83.9, 93.2),
    "D2-5": (79.6, 96.2),
    "D3-5": (65.5, 55.9),
}

# By data set and number of shared columns: without suppression, and with it.
TABLE_3 = {
    ("D1-2", 1): {"fia": (85.8, 99.7), "rr": (28.5, 0.7)},
    ("D1-2", 2): {"fia": (77.7, 98.9), "rr": (22.3, 0.9)},
    ("D2-2", 1): {"fia": (74.9, 95.2), "rr": (41.9, 0.0)},
    ("D2-2", 2): {"fia": (75.0, 80.4), "rr": (21.7, 0.0)},
    ("D3-2", 1): {"fia": (69.4, 82.3), "rr": (44.6, 0.0)},
    ("D3-2", 2): {"fia": (54.9, 79.3), "rr": (19.1, 4.2)},
    ("D1-5", 1): {"fia": (72.4, 77.8), "rr": (27.5, 1.7)},
    ("D1-5", 2): {"fia": (71.2, 78.8), "rr": (18.6, 6.4)},
    ("D2-5", 1): {"fia": (67.0, 71.5), "rr": (19.0, 0.3)},
    ("D2-5", 2): {"fia": (69.1, 78.1), "rr": (8.2, 4.2)},
    ("D3-5", 1): {"fia": (58.7, 64.7), "rr": (34.2, 0.03)},
    ("D3-5", 2): {"fia": (52.6, 80.6), "rr": (26.4, 0.7)},
}

# From all features, and from the selected ones.
TABLE_4 = {
    "credit-card": {"auroc": (0.7770, 0.8288), "auprc": (0.5411, 0.6375)},
    "drug-persistency": {"auroc": (0.8239, 0.8890), "auprc": (0.7127, 0.8105)},
    "w8a": {"auroc": (0.9417, 0.9741), "auprc": (0.7048, 0.8068)},
}

# By data set and number of shared columns: without suppression, and with it.
TABLE_5 = {
    ("credit-card", 2): {"auroc": (0.7147, 0.7830), "auprc": (0.4290, 0.5894), "rr": (31.5, 0.1)},
    ("drug-persistency", 2): {
        "auroc": (0.8386, 0.8538),
        "auprc": (0.7376, 0.7538),
        "rr": (12.6, 4.3),
    },
    ("w8a", 5): {"auroc": (0.9508, 0.9606), "auprc": (0.7574, 0.7431), "rr": (42.17, 13.8)},
}
