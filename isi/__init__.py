"""ISI: a network trained through a shallow model that explains it.

The method is Interactive Stepwise Influence (Zhang, Liu, Ji, Caverlee and Hu).
"""

from isi.estimators import ISIClassifier, ISIRegressor

__all__ = ["ISIClassifier", "ISIRegressor"]
