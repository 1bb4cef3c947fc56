# Writes multivariate_<part>.json. Run from this folder, in an R that has the part's packages:
#   Rscript multivariate.R components   (glasso, elasticnet)
#   Rscript multivariate.R clusters     (sparcl)
part <- commandArgs(trailingOnly = TRUE)[1]
set.seed(1)
noise <- function(n, p) matrix(rnorm(n * p), n, p)
versions <- function(...) sapply(c(...), function(name) as.character(packageVersion(name)), simplify = FALSE)

components <- function() {
  loadings <- cbind(c(rep(0.9, 4), rep(0, 6)), c(0, 0, 0, 0.4, rep(0.8, 3), 0, 0, 0), c(rep(0, 7), rep(0.7, 3)))
  x <- round(noise(80, 3) %*% t(loadings) + 0.6 * noise(80, 10), 2)
  s <- cor(x)
  precision <- function(s, rho) glasso::glasso(s, rho, penalize.diagonal = FALSE, thr = 1e-12)$wi
  levels <- outer(1:10, 1:10, "+") / 60
  spca <- function(para, sparse) {
    fit <- elasticnet::spca(s, 3, para, type = "Gram", sparse = sparse, eps.conv = 1e-10, max.iter = 20000)
    list(para = para, loadings = unname(fit$loadings), explained = fit$pev)
  }
  factors <- factanal(x, 3, control = list(opt = list(factr = 10)))
  list(
    versions = versions("glasso", "elasticnet"), x = x, levels = levels,
    glasso = precision(s, 0.1), glasso_wide = precision(cor(x[1:8, ]), 0.05),
    glasso_raw = precision(cov(x) * 79 / 80, 0.1), glasso_levels = precision(s, levels),
    neighborhoods = glasso::glasso(s, 0.1, penalize.diagonal = FALSE, thr = 1e-12, approx = TRUE)$wi,
    spca = spca(c(0.3, 0.2, 0.2), "penalty"), spca_counts = spca(c(4, 4, 3), "varnum"),
    uniqueness = unname(factors$uniquenesses), common = unname(tcrossprod(unclass(factors$loadings)))
  )
}

clusters <- function() {
  x <- noise(45, 24)
  x[, 1:5] <- x[, 1:5] + 2 * rep(-1:1, each = 15)
  x <- round(x, 2)
  fits <- sparcl::KMeansSparseCluster(x, 3, wbounds = c(1.5, 2, 3), maxiter = 50, silent = TRUE)
  list(
    versions = versions("sparcl"), x = x,
    fits = lapply(unclass(fits), function(fit) list(bound = fit$wbound, weights = unname(fit$ws), labels = fit$Cs))
  )
}

jsonlite::write_json(get(part)(), paste0("multivariate_", part, ".json"), digits = 10, auto_unbox = TRUE)
