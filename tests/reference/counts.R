# Writes counts.json: fits of glm.nb, glm's quasi families, rlm and glmer.nb, on a table that is stored with them.
# Run it in this folder: Rscript counts.R
library(MASS)
set.seed(1)
n <- 150
d <- data.frame(x = round(rnorm(n), 2), z = round(rnorm(n), 2), f = sample(c("a", "b", "c"), n, TRUE))
d$w <- sample(1:3, n, TRUE)
d$exposure <- round(runif(n, 0.5, 3), 1)
d$id <- rep(1:30, each = 5)
eta <- 0.5 * d$x + 0.6 * (d$f == "b")
d$k <- rnegbin(n, d$exposure * exp(0.5 + eta), 1.5)
d$grouped <- rnegbin(n, exp(1 + eta + 0.8 * rnorm(30)[d$id]), 2)
d$share <- round(rbeta(n, 3 * plogis(eta), 3 * plogis(-eta)), 2)
d$wins <- rbinom(n, 12, d$share)
d$b <- rbinom(n, 1, plogis(eta))
d$y <- round(eta + rnorm(n) + 25 * (runif(n) < 0.06), 2)

exact <- glm.control(epsilon = 1e-13, maxit = 200)
of_glm <- function(fit) list(
  coef = as.list(coef(fit)), se = as.list(sqrt(diag(vcov(fit)))), p = as.list(coef(summary(fit))[, 4]),
  deviance = deviance(fit), df_resid = df.residual(fit), dispersion = summary(fit)$dispersion
)
of_nb <- function(fit) c(of_glm(fit), theta = fit$theta, llf = fit$twologlik / 2, aic = AIC(fit), bic = BIC(fit))
of_rlm <- function(fit) list(coef = as.list(coef(fit)), scale = fit$s)
mixed <- lme4::glmer.nb(grouped ~ x + z + f + (1 | id), d)
jsonlite::write_json(list(
  data = as.list(d),
  negative_binomial = of_nb(glm.nb(k ~ x + z + f + offset(log(exposure)), d, control = exact)),
  negative_binomial_weighted = of_nb(glm.nb(k ~ x + z + f, d, weights = w, control = exact)),
  quasipoisson = of_glm(glm(k ~ x + z + f + offset(log(exposure)), quasipoisson, d, control = exact)),
  quasipoisson_weighted = of_glm(glm(k ~ x + z + f, quasipoisson, d, weights = w, control = exact)),
  shares = of_glm(glm(share ~ x + z + f, quasibinomial, d, control = exact)),
  shares_weighted = of_glm(glm(share ~ x + z + f, quasibinomial, d, weights = w, control = exact)),
  trials = of_glm(glm(cbind(wins, 12 - wins) ~ x + z + f, quasibinomial, d, control = exact)),
  binary = of_glm(glm(b ~ x + z + f, quasibinomial, d, control = exact)),
  huber = of_rlm(rlm(y ~ x + z + f, d, acc = 1e-13, maxit = 500)),
  huber_k = of_rlm(rlm(y ~ x + z + f, d, k = 0.8, acc = 1e-13, maxit = 500)),
  huber_weighted = of_rlm(rlm(y ~ x + z + f, d, weights = w, wt.method = "case", acc = 1e-13, maxit = 500)),
  mixed = list(
    coef = as.list(lme4::fixef(mixed)), theta = lme4::getME(mixed, "glmer.nb.theta"),
    variance = lme4::VarCorr(mixed)$id[1], llf = logLik(mixed)[1], aic = AIC(mixed)
  )
), "counts.json", digits = NA, auto_unbox = TRUE)
