"""R's glmnet, grpreg and ncvreg, with their arguments, defaults and numbers, on penreg's solver.

Names have ``_`` for R's ``.``, and ``lambda_`` for ``lambda``. Positions count from zero.
"""

# The modules of each package go by the same pattern; ncvreg shares those of grpreg.
#   *_call      the public function, which checks R's arguments
#   *_problem   R's conventions (scaling, grid, early stopping), applied to penreg's solver
#   *_fit       the path that the function returns
#   *_cv        cross-validation, and in *_cv_fit the object that it returns

from penreg.r.assess import assess_glmnet, cindex, confusion_glmnet, roc_glmnet
from penreg.r.data import Stratified, stratify_surv
from penreg.r.false_discovery import LocalMfdr
from penreg.r.generics import AUC, local_mfdr, mfdr, survfit
from penreg.r.glmnet_call import big_glm, glmnet, relax_glmnet
from penreg.r.glmnet_cv import cv_glmnet
from penreg.r.glmnet_cv_fit import CvCurves, CvGlmnet
from penreg.r.glmnet_fit import Glmnet
from penreg.r.grpreg_call import gBridge, grpreg, grpsurv, ncvreg, ncvsurv
from penreg.r.grpreg_cv import cv_grpreg, cv_grpsurv, cv_ncvreg, cv_ncvsurv
from penreg.r.grpreg_cv_fit import CvFit, CvSummary
from penreg.r.grpreg_fit import Grpreg, LogLik, Ncvreg
from penreg.r.grpreg_select import Selected, select
from penreg.r.matrices import make_x
from penreg.r.measures import glmnet_measures
from penreg.r.model_matrices import model_matrix
from penreg.r.ncvreg_summary import NcvregSummary
from penreg.r.spline_plot import plot_spline
from penreg.r.splines import ExpandedMatrix, expand_spline
from penreg.r.survfit_curves import Survfit

__all__ = [
    "AUC",
    "CvCurves",
    "CvFit",
    "CvGlmnet",
    "CvSummary",
    "ExpandedMatrix",
    "Glmnet",
    "Grpreg",
    "LocalMfdr",
    "LogLik",
    "Ncvreg",
    "NcvregSummary",
    "Selected",
    "Stratified",
    "Survfit",
    "assess_glmnet",
    "big_glm",
    "cindex",
    "confusion_glmnet",
    "cv_glmnet",
    "cv_grpreg",
    "cv_grpsurv",
    "cv_ncvreg",
    "cv_ncvsurv",
    "expand_spline",
    "gBridge",
    "glmnet",
    "glmnet_measures",
    "grpreg",
    "grpsurv",
    "local_mfdr",
    "make_x",
    "mfdr",
    "model_matrix",
    "ncvreg",
    "ncvsurv",
    "plot_spline",
    "relax_glmnet",
    "roc_glmnet",
    "select",
    "stratify_surv",
    "survfit",
]
