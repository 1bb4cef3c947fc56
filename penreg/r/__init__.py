"""R's glmnet, grpreg and ncvreg, with their arguments, defaults and numbers, on penreg's solver.

Names have ``_`` for R's ``.``, and ``lambda_`` for ``lambda``. Positions count from zero.
"""

from penreg.r.assess import assess_glmnet, cindex, confusion_glmnet, roc_glmnet
from penreg.r.concave_call import grpreg, grpsurv, ncvreg, ncvsurv
from penreg.r.concave_cv import CvFit, cv_grpreg, cv_grpsurv, cv_ncvreg, cv_ncvsurv
from penreg.r.concave_fit import Grpreg, Ncvreg, select
from penreg.r.data import stratify_surv
from penreg.r.glmnet_call import big_glm, glmnet
from penreg.r.glmnet_cv import CvGlmnet, cv_glmnet
from penreg.r.glmnet_fit import Glmnet
from penreg.r.matrices import make_x
from penreg.r.measures import glmnet_measures

__all__ = [
    "CvFit",
    "CvGlmnet",
    "Glmnet",
    "Grpreg",
    "Ncvreg",
    "assess_glmnet",
    "big_glm",
    "cindex",
    "confusion_glmnet",
    "cv_glmnet",
    "cv_grpreg",
    "cv_grpsurv",
    "cv_ncvreg",
    "cv_ncvsurv",
    "glmnet",
    "glmnet_measures",
    "grpreg",
    "grpsurv",
    "make_x",
    "ncvreg",
    "ncvsurv",
    "roc_glmnet",
    "select",
    "stratify_surv",
]
