# Writes ordinal.json: simulated ordered classes, with the fits of MASS::polr, ordinalNet and ordinal::clmm.
# Run from this folder: Rscript ordinal.R
set.seed(1)
n <- 240
data <- data.frame(a = round(rnorm(n), 3), b = round(rnorm(n, 3, 2), 3), c = round(rnorm(n), 3))
data$g <- sample(c("p", "q", "r"), n, replace = TRUE)
data$few <- rep(1:12, length.out = n)
data$many <- rep(1:80, each = 3)
data$w <- sample(1:3, n, replace = TRUE)
data$shift <- round(rnorm(n, sd = 0.3), 3)
latent <- with(data, a - 0.3 * b + (g == "q") + rnorm(12, sd = 0.7)[few] + rnorm(80)[many] + rlogis(n))
data$y <- as.integer(cut(latent, c(-Inf, -2, -0.8, 0.3, 1.8, Inf)))

as_json <- function(x) {
  if (is.list(x)) {
    return(paste0("{", paste0('"', names(x), '": ', sapply(x, as_json), collapse = ",\n"), "}"))
  }
  paste0("[", paste(if (is.character(x)) paste0('"', x, '"') else sprintf("%.12g", x), collapse = ","), "]")
}

links <- c(logit = "logistic", probit = "probit", cloglog = "cloglog", loglog = "loglog")
polr <- lapply(links, function(method) {
  fit <- MASS::polr(factor(y) ~ a + b + g + offset(shift), data, weights = w, method = method, Hess = TRUE,
                    control = list(reltol = 1e-15, maxit = 1000, ndeps = rep(1e-4, 8)))
  list(params = coef(fit), thresholds = fit$zeta, errors = sqrt(diag(vcov(fit))), llf = logLik(fit),
       aic = AIC(fit), bic = BIC(fit), first_row = fitted(fit)[1, ])
})

x <- model.matrix(~ a + b + c + g, data)[, -1]
lams <- c(0.1, 0.03, 0.01, 0.002)
net <- lapply(c(logit = "logit", probit = "probit", cloglog = "cloglog"), function(link) {
  fit <- ordinalNet::ordinalNet(x, factor(data$y), link = link, lambdaVals = lams, stopThresh = 0,
                                threshOut = 1e-15, threshIn = 1e-15, maxiterOut = 1000, maxiterIn = 1000)
  list(lams = lams, coefs = t(fit$coefs))
})

formulas <- c(few = "(1 | few)", many = "(1 | many)", crossed = "(1 | many) + (1 | few)")
grouped <- transform(data, y = factor(y), few = factor(few), many = factor(many))
clmm <- lapply(formulas, function(bars) {
  fit <- ordinal::clmm(as.formula(paste("y ~ a + b + g +", bars)), data = grouped)
  list(params = fit$beta, thresholds = fit$alpha, variances = unlist(ordinal::VarCorr(fit)), llf = logLik(fit),
       aic = AIC(fit), errors = sqrt(diag(vcov(fit)))[1:8])
})

writeLines(as_json(list(data = as.list(data), polr = polr, ordinalNet = net, clmm = clmm)), "ordinal.json")
