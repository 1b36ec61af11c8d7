# Writes families.csv and families.json. Run it in this directory: Rscript families.R
suppressMessages({library(MASS); library(jsonlite)})
set.seed(2)
n <- 300
d <- data.frame(
  f = sample(letters[1:4], n, TRUE), x = round(rnorm(n), 2), w = sample(1:3, n, TRUE),
  years = sample(1:4, n, TRUE)
)
eta <- with(d, 0.6 * (f > "b") + 0.3 * x + 0.2 * (f == "d"))
d$count <- rnbinom(n, size = 1.5, mu = d$years * exp(eta))
d$successes <- rbinom(n, 12, plogis(eta - 1 + rnorm(n)))
d$failures <- 12 - d$successes
d$cost <- round(rgamma(n, 1.5 * rpois(n, exp(eta / 2)), 0.02 / exp(eta / 2)), 2)
write.csv(d, "families.csv", row.names = FALSE, quote = FALSE)
d$F <- factor(d$f > "b")

control <- glm.control(epsilon = 1e-13, maxit = 200)
describe <- function(m, ...) {
  table <- unname(coef(summary(m)))
  list(coef = table[, 1], se = table[, 2], p = table[, 4], ...)
}
fit_quasi <- function(response, family) {
  fit <- function(terms) {
    # glm reports the working weights from before its last step, so it is restarted.
    m <- glm(reformulate(terms, response), family, d, control = control)
    glm(reformulate(terms, response), family, d, start = coef(m), control = control)
  }
  m <- fit("F + x")
  describe(m, scale = summary(m)$dispersion, lr_p = anova(m, fit("f + x"), test = "F")[2, 6])
}
fit_negative_binomial <- function(weight) {
  d$weight <- weight
  m <- glm.nb(count ~ F + x + offset(log(years)), d, weights = weight, control = control)
  onehot <- glm.nb(count ~ f + x + offset(log(years)), d, weights = weight, control = control)
  describe(m, alpha = 1 / m$theta, aic = AIC(m),
           onehot = describe(onehot, alpha = 1 / onehot$theta))
}
# The profile likelihood of the power, with mgcv's density.
fit_tweedie <- function(weight) {
  d$weight <- weight
  fit <- function(p) glm(cost ~ F + x, statmod::tweedie(p, 0), d, weights = weight, control = control)
  profile <- function(p) {
    mu <- fitted(fit(p))
    loglike <- function(log_scale) sum(sapply(split(seq_len(n), d$weight), function(i)
      sum(mgcv::ldTweedie(d$cost[i], mu[i], p, exp(log_scale) / d$weight[i[1]])[, 1])))
    optimize(loglike, c(-2, 7), maximum = TRUE, tol = 1e-9)$objective
  }
  best <- optimize(profile, c(1.1, 1.9), maximum = TRUE, tol = 1e-9)
  describe(fit(best$maximum), power = best$maximum, loglike = best$objective)
}
cases <- list(
  quasipoisson = fit_quasi("count", quasipoisson()),
  quasibinomial = fit_quasi("cbind(successes, failures)", quasibinomial()),
  negative_binomial = fit_negative_binomial(1), negative_binomial.weighted = fit_negative_binomial(d$w),
  tweedie = fit_tweedie(1), tweedie.weighted = fit_tweedie(d$w)
)
lines <- sprintf('"%s": %s', names(cases), sapply(cases, toJSON, auto_unbox = TRUE, digits = I(10)))
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "families.json")
