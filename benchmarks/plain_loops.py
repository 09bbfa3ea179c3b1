"""VGPMIL and mi-SVM as their equations read, in float64: the references for results and speed."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit


def plain_vgpmil(
    bags, labels, centres, *, length_scale, variance=1.0, strictness=100.0, sweeps=20, theta=None
):
    """The mean and variance of each instance's logit after the sweeps, for standardised bags."""

    def kernel(left, right):
        return variance * np.exp(-cdist(left, right, "sqeuclidean") / (2 * length_scale**2))

    x, stops = np.concatenate(bags), np.cumsum([len(bag) for bag in bags])
    k_zx = kernel(centres, x)
    k_zz_inverse = np.linalg.inv(kernel(centres, centres) + 1e-6 * variance * np.eye(len(centres)))
    a = k_zz_inverse @ k_zx
    residual = variance - np.sum(k_zx * a, axis=0)
    pi, xi = np.full(len(x), 0.05), np.ones(len(x))
    for _ in range(sweeps):
        weights = theta(xi) if theta else (expit(xi) - 0.5) / xi
        s = np.linalg.inv(k_zz_inverse + (a * weights) @ a.T)
        mean = a.T @ (s @ (a @ (pi - 0.5)))
        spread = np.sum(a * (s @ a), axis=0) + residual
        xi = np.sqrt(mean**2 + spread)
        for bag, label, stop in zip(bags, labels, stops, strict=True):
            own = slice(stop - len(bag), stop)
            second, first = np.sort(np.append(pi[own], 0))[-2:]
            others = np.where(np.arange(len(bag)) == pi[own].argmax(), second, first)
            pi[own] = expit(mean[own] + np.log(strictness) * (2 * label - 1) * (1 - others))
    return mean, spread


def plain_mi_svm(bags, labels, solve, *, gamma, rounds=20):
    """Each instance's score. `solve(kernel matrix, labels of ±1)` gives an SVM's own scores."""
    x, stops = np.concatenate(bags), np.cumsum([len(bag) for bag in bags])
    gram = np.exp(-gamma * cdist(x, x, "sqeuclidean"))
    y = np.repeat(2.0 * labels - 1, [len(bag) for bag in bags])
    for _ in range(rounds):
        scores, before = solve(gram, y), y.copy()
        for bag, label, stop in zip(bags, labels, stops, strict=True):
            if label:
                own = slice(stop - len(bag), stop)
                y[own] = np.where(scores[own] > 0, 1, -1)
                y[own][scores[own].argmax()] = 1
        if np.array_equal(y, before):
            break
    return scores


def standardised(bags):
    x = np.concatenate(bags).astype(float)
    varies = np.ptp(x, axis=0) > 0
    mean, deviation = x.mean(axis=0), np.where(varies, x.std(axis=0), np.inf)
    return [(bag - mean) / deviation for bag in bags]
