"""Optimality conditions, computed from a model's public arrays with none of the solver's code."""

import numpy as np
import scipy.sparse
from scipy import stats
from scipy.optimize import least_squares, nnls
from scipy.special import ndtr, softmax

from penreg import families, penalties


def cox_slopes(endog, eta, weights, efron):
    """Differentiate the partial likelihood one event time at a time; weights are repeated rows."""
    start, stop, event = (np.full(len(eta), -1), *endog.T) if endog.shape[1] == 2 else endog.T
    scores, slopes = weights * np.exp(eta - eta.max()), -weights * event
    for time in np.unique(stop[event == 1]):
        at_risk, failing = (start < time) & (stop >= time), (stop == time) & (event == 1)
        deaths = weights[failing].sum()
        for k in range(round(deaths)) if efron else [0]:
            share = scores * (at_risk - failing * k / deaths)
            slopes = slopes + share / share.sum() * (1 if efron else deaths)
    return slopes


def continuing_shares(endog, x, weights):
    """Return the share of each row that goes on where an equal, censored row stopped; weights are repeated rows."""
    start, stop, event = endog.T
    shares = np.zeros(len(x))
    for row in np.flatnonzero(np.isin(start, stop)):
        equal = np.isclose(x, x[row], rtol=1e-9, atol=0).all(axis=1)
        stopping = weights[equal & (stop == start[row]) & (event == 0)].sum()
        shares[row] = min(stopping / weights[equal & (start == start[row])].sum(), 1)
    return shares


def fine_gray_slopes(endog, eta, weights, cause):
    """Differentiate Fine and Gray's loss one event time at a time."""
    time, state = endog.T
    times, places = np.unique(time, return_inverse=True)
    kept = [1 - weights[(time == t) & (state == 0)].sum() / weights[time >= t].sum() for t in times]
    uncensored = np.cumprod([1.0, *kept])[places]
    competing = (state != 0) & (state != cause)
    scores, slopes = weights * np.exp(eta - eta.max()), -weights * (state == cause)
    for t in np.unique(time[state == cause]):
        share = scores * np.where(time >= t, 1, competing * uncensored[time == t][0] / uncensored)
        slopes = slopes + share / share.sum() * weights[(time == t) & (state == cause)].sum()
    return slopes


ORDINAL_ERRORS = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l, "loglog": stats.gumbel_r}


def ordinal_derivatives(link, classes, eta, thresholds):
    """Differentiate each row's minus log probability in its linear predictor, and in each threshold."""
    errors = ORDINAL_ERRORS[link]
    bounds = np.asarray(thresholds) - np.asarray(eta)[:, None]
    signs = np.eye(len(thresholds) + 1)[classes]
    signs = signs[:, :-1] - signs[:, 1:]
    by_lower_tail = (signs * errors.cdf(bounds)).sum(axis=1) + (classes == len(thresholds))
    by_upper_tail = (classes == 0) - (signs * errors.sf(bounds)).sum(axis=1)
    chances = np.where((np.abs(signs) * bounds).sum(axis=1) > 0, by_upper_tail, by_lower_tail)
    by_threshold = -signs * errors.pdf(bounds) / chances[:, None]
    return -by_threshold.sum(axis=1), by_threshold


def ordinal_slopes(link, endog, eta, weights):
    """Differentiate a cumulative link model's loss at the thresholds that a general root finder makes best."""
    _, classes = np.unique(endog, return_inverse=True)

    def gradient(free):
        thresholds = np.cumsum([free[0], *np.exp(free[1:])])
        return ordinal_derivatives(link, classes, eta, thresholds)

    quantiles = eta.mean() + ORDINAL_ERRORS[link].ppf(np.bincount(classes, weights).cumsum()[:-1] / weights.sum())
    start = np.append(quantiles[0], np.log(np.diff(quantiles)))
    best = least_squares(lambda free: weights @ gradient(free)[1], start, xtol=1e-15, ftol=1e-15, gtol=1e-15).x
    return weights * gradient(best)[0]


class Conditions:
    """The gradient of a model's loss at `params`, and the distance from its penalty's conditions."""

    def __init__(self, model, params, weights=None, offset=0.0, standardize=True):
        x = model.exog.toarray() if scipy.sparse.issparse(model.exog) else model.exog
        self.model, family, y = model, model.family, model.endog
        coefs = np.asarray(params, dtype=float).reshape(x.shape[1], -1)
        eta = x @ coefs + np.reshape(offset, (-1, 1))
        weights = np.ones(len(x)) if weights is None else np.asarray(weights, dtype=float)
        if isinstance(family, families.Cox):
            slopes = cox_slopes(y, eta[:, 0], weights, family.ties == "efron")[:, None]
        elif isinstance(family, families.FineGray):
            slopes = fine_gray_slopes(y, eta[:, 0], weights, family.cause)[:, None]
        elif isinstance(family, families.Quantile):
            slopes = weights[:, None] * (ndtr((eta - y[:, None]) / family.bandwidth) - family.tau)
        elif isinstance(family, families.Ordinal):
            slopes = ordinal_slopes(family.link, y, eta[:, 0], weights)[:, None]
        elif isinstance(family, families.Multinomial):
            slopes = weights[:, None] * (softmax(eta, axis=1) - np.eye(eta.shape[1])[y])
        elif isinstance(family, families.Huber):
            slopes = weights[:, None] * np.clip(eta - y[:, None], -family.k * family.scale, family.k * family.scale)
        elif isinstance(family, families.Gaussian):
            slopes = weights[:, None] * (eta - y.reshape(eta.shape))
        else:
            if y.ndim == 2:
                weights, y = weights * y.sum(axis=1), y[:, 0] / y.sum(axis=1)
            reference = family.statsmodels()
            mean = reference.link.inverse(eta[:, 0])
            slopes = (weights * (mean - y) / reference.variance(mean) * reference.link.inverse_deriv(eta[:, 0]))[
                :, None
            ]
        slopes = slopes / weights.sum()
        if isinstance(family, families.Cox) and y.shape[1] == 3:
            weights = weights * (1 - continuing_shares(y, x, weights))  # later episodes count in no column's SD
        self.weights = weights / weights.sum()
        lead = int(model.exog_names[:1] == ["Intercept"])
        self.intercept_gap = np.abs(slopes.sum(axis=0)).max() * lead
        x, self.b = x[:, lead:], coefs[lead:]
        self.centred = x - self.weights @ x
        self.sd = np.sqrt(self.weights @ self.centred**2)
        self.live = self.sd > 1e-9 * np.abs(x).max(axis=0, initial=0)
        self.scale = np.where(self.live & standardize, self.sd, 1.0)[:, None]
        self.gradient = (self.centred if lead else x).T @ slopes
        self.t, self.g = self.b * self.scale, self.gradient / self.scale
        terms = model.terms
        place = {name: j for j, name in enumerate(model.exog_names[lead:])}
        self.columns = {label: [place[name] for name in names] for label, names in terms["columns"].items()}
        self.parents, self.factors = terms["parents"], terms["penalty_factor"]
        self.factor_of_column = np.ones((len(self.b), 1))
        for label, columns in self.columns.items():
            self.factor_of_column[columns] = self.factors[label]

    def violation(self, lam, penalty=None, initial=None):
        """Return the largest violation; `initial` holds an adaptive penalty's first slopes."""
        penalty, power = penalty or self.model.penalty, 0
        self.first = np.ones_like(self.b)
        if isinstance(penalty, penalties.Adaptive):
            penalty, power, self.first = penalty.base, penalty.power, np.reshape(initial, self.b.shape)
        self.power = power
        if isinstance(penalty, penalties.StrongHeredity):
            gap = self._heredity(lam)
        elif isinstance(penalty, penalties.GroupLasso | penalties.GroupSCAD | penalties.GroupMCP):
            gap = self._groups(penalty, lam)
        elif isinstance(penalty, penalties.SparseGroupLasso):
            gap = self._sparse_groups(penalty.l1_ratio, lam)
        elif isinstance(penalty, penalties.SHIM):
            gap = self._shim(penalty.ratio, lam)
        else:
            gap = self._by_coefficient(penalty, lam)
        return max(gap, self.intercept_gap)

    def _weight(self, size):
        return size**-self.power if self.power else 1.0

    def _by_coefficient(self, penalty, lam):
        mix = getattr(penalty, "l1_ratio", 0.0 if isinstance(penalty, penalties.Ridge) else 1.0)
        level = lam * self.factor_of_column * self._weight(np.abs(self.first * self.scale)) * np.ones_like(self.t)
        size, slope = np.abs(self.t), np.zeros_like(self.t)
        grouped = penalties.GroupBridge | penalties.GroupExponential | penalties.Composite
        for columns in self.columns.values():
            own, strength = size[columns], mix * level[columns]
            if isinstance(penalty, penalties.CompositeMCP):
                root, gamma = np.sqrt(strength), penalty.gamma
                inside = np.where(own < gamma * root, root * own - own**2 / (2 * gamma), gamma * root**2 / 2).sum()
                outer = (root - inside / (max(own[self.live[columns]].size, 1) * gamma * root / 2)).clip(0)
                slope[columns] = outer * (root - own / gamma).clip(0)
            elif isinstance(penalty, grouped):
                slope[columns] = shape_slope(getattr(penalty, "outer", penalty), own.sum(), strength)
            else:
                slope[columns] = shape_slope(penalty, own, strength)
        return absolute_gap(self.t, self.g + (1 - mix) * level * self.t, slope)[self.live].max(initial=0)

    def _whitened(self, columns):
        """Return the root of a block's covariance and of its inverse, over its rank."""
        block = (self.centred * np.sqrt(self.weights)[:, None] / self.scale.T * self.live)[:, columns]
        _, values, vectors = np.linalg.svd(block, full_matrices=False)
        kept = values > 1e-7 * values.max(initial=0)
        return values[kept, None] * vectors[kept], vectors[kept] / values[kept, None]

    def _groups(self, penalty, lam):
        gaps = [0.0]
        for label, columns in self.columns.items():
            root, inverse = self._whitened(columns)
            theta, gradient = root @ self.t[columns], inverse @ self.g[columns]
            first = np.linalg.norm(root @ (self.first * self.scale)[columns])
            level = lam * self.factors[label] * np.sqrt(len(root)) * self._weight(first)
            slope = shape_slope(penalty, np.linalg.norm(theta), penalty.l1_ratio * level)
            gaps.append(norm_gap(theta, gradient + (1 - penalty.l1_ratio) * level * theta, slope))
        return max(gaps)

    def _sparse_groups(self, mix, lam):
        gaps, first = [0.0], np.abs(self.first * self.scale)
        for label, columns in self.columns.items():
            t, g, strength = self.t[columns], self.g[columns], lam * self.factors[label]
            level = strength * (1 - mix) * np.sqrt(len(columns)) * self._weight(np.linalg.norm(first[columns]))
            slope = strength * mix * self._weight(first[columns])
            if t.any():
                gaps.append(absolute_gap(t, g + level * t / np.linalg.norm(t), slope).max())
            else:
                gaps.append(np.linalg.norm((np.abs(g) - slope).clip(0)) - level)
        return max(gaps)

    def _lineage(self, label):
        return set(self.columns[label]).union(*(self._lineage(parent) for parent in self.parents[label]))

    def _heredity(self, lam):
        """No block's gradient exceeds its level, and those that reach it can add up to the fit."""
        gaps, directions = [0.0], []
        for label in self.columns:
            columns = sorted(self._lineage(label))
            _, inverse = self._whitened(columns)
            gradient = inverse @ self.g[columns]
            gaps.append(np.linalg.norm(gradient) - lam * self.factors[label] * np.sqrt(len(inverse)))
            if gaps[-1] > -1e-6 * lam and len(inverse):
                direction = np.zeros_like(self.t)
                direction[columns] = -inverse.T @ gradient
                directions.append(self._fitted(direction))
        fitted = self._fitted(self.t)
        left = nnls(np.array(directions).T, fitted)[1] if directions else np.linalg.norm(fitted)
        return max(*gaps, lam * left / max(np.linalg.norm(fitted), lam))

    def _fitted(self, t):
        return (np.sqrt(self.weights)[:, None] * self.centred @ (t / self.scale)).ravel()

    def _shim(self, ratio, lam):
        """Check both lasso problems: in the main effects with d fixed, and in d."""
        names = self.model.exog_names[-len(self.t) :]
        pairs = {j: [names.index(part) for part in name.split(":")] for j, name in enumerate(names) if ":" in name}
        slopes, gaps = self.g.copy(), []
        for j, (first, second) in pairs.items():
            product = self.t[first] * self.t[second]
            assert not self.t[j][product == 0].any(), "an interaction stands without a parent"
            d = np.divide(self.t[j], product, out=np.zeros_like(product), where=product != 0)
            slopes[first] += self.g[j] * d * self.t[second]
            slopes[second] += self.g[j] * d * self.t[first]
            gaps.append(absolute_gap(d, self.g[j] * product, lam * ratio).max())
        mains = [j for j in range(len(names)) if j not in pairs]
        return max([absolute_gap(self.t[mains], slopes[mains], lam).max(), *gaps])


def shape_slope(penalty, size, level):
    if isinstance(penalty, penalties.SCAD):
        return np.minimum(level, np.maximum(penalty.gamma * level - size, 0) / (penalty.gamma - 1))
    if isinstance(penalty, penalties.MCP):
        return np.maximum(level - size / penalty.gamma, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        if isinstance(penalty, penalties.Bridge):
            return np.where(level > 0, level * penalty.gamma * np.power(size, penalty.gamma - 1), 0.0)
        if isinstance(penalty, penalties.Exponential):
            return np.where(level > 0, level * np.exp(-penalty.tau * size / level), 0.0)
    return level


def absolute_gap(t, gradient, slope):
    with np.errstate(invalid="ignore"):
        return np.where(t != 0, np.abs(gradient + slope * np.sign(t)), (np.abs(gradient) - slope).clip(0))


def norm_gap(theta, gradient, slope):
    size = np.linalg.norm(theta)
    return np.linalg.norm(gradient + slope * theta / size) if size else np.linalg.norm(gradient) - slope


def relative_violation(result, **options):
    """Return a fit's violation over its lam_max, or over the lasso's if the penalty has none in those units."""
    model, initial = result.model, options.pop("initial", None)
    gap = Conditions(model, result.params, **options).violation(result.lam, initial=initial)
    return gap / (model._with_penalty("lasso").path(n_lam=1).lam_max or 1.0)
