# Writes inference.csv and inference.json. Run it in this directory: Rscript inference.R
suppressMessages({library(sandwich); library(car); library(lmtest); library(jsonlite)})
set.seed(1)
n <- 400
d <- data.frame(
  f = sample(letters[1:4], n, TRUE), g = sample(c("u", "v", "w"), n, TRUE), x = round(rnorm(n), 2),
  w = sample(1:3, n, TRUE), firm = sample(60, n, TRUE), year = sample(40, n, TRUE)
)
eta <- with(d, 0.5 * (f > "b") - 0.4 * (g != "u") + 0.3 * x + 0.2 * (f == "d"))
d$binary <- rbinom(n, 1, plogis(eta))
d$count <- rpois(n, exp(0.5 + eta))
d$real <- round(eta + rnorm(n) * (1 + abs(d$x) / 2), 3)
d$positive <- round(rgamma(n, 4, 4 / exp(eta)), 4)
write.csv(d, "inference.csv", row.names = FALSE, quote = FALSE)
d$F <- factor(d$f > "b")
d$G <- factor(d$g != "u")

models <- list(
  logit = list("binary", binomial()), probit = list("binary", binomial("probit")),
  poisson = list("count", poisson()), gaussian = list("real", gaussian()),
  gamma = list("positive", Gamma("log")), inverse_gaussian = list("positive", inverse.gaussian("log")),
  negative_binomial = list("count", MASS::negative.binomial(1))
)
covariances <- list(
  nonrobust = function(m) vcov(m, dispersion = dispersion(m)),
  HC0 = function(m) vcovHC(m, "HC0"), HC1 = function(m) vcovHC(m, "HC1"),
  HC2 = function(m) vcovHC(m, "HC2"), HC3 = function(m) vcovHC(m, "HC3"),
  cluster = function(m) vcovCL(m, m$data$firm, type = "HC1"),
  twoway = function(m) vcovCL(m, m$data[c("firm", "year")], type = "HC1"),
  HAC = function(m) NeweyWest(m, lag = 3, prewhite = FALSE, adjust = FALSE)
)
fixed_scale <- function(m) grepl("binomial|poisson", m$family$family, ignore.case = TRUE)
dispersion <- function(m) if (fixed_scale(m)) 1 else summary(m)$dispersion

# The columns of the unrestricted model that the restricted one does not span.
added <- function(restricted, unrestricted) {
  both <- cbind(model.matrix(restricted), model.matrix(unrestricted))
  decomposition <- qr(both)
  both[, decomposition$pivot[(restricted$rank + 1):decomposition$rank], drop = FALSE]
}
# The score test by Wooldridge's regression form, with the restricted model's residuals.
robust_score <- function(restricted, unrestricted, kind) {
  z <- lm.wfit(model.matrix(restricted), added(restricted, unrestricted), restricted$weights)$residuals
  u <- as.matrix(z) * restricted$residuals * restricted$weights
  groups <- length(unique(restricted$data$firm))
  meat <- switch(kind,
    HC0 = crossprod(u), HC3 = crossprod(u / (1 - hatvalues(restricted))),
    cluster = crossprod(rowsum(u, restricted$data$firm)) * groups / (groups - 1) *
      (nrow(u) - 1) / restricted$df.residual
  )
  drop(colSums(u) %*% solve(meat, colSums(u)))
}

results <- list()
for (name in names(models)) for (weighting in c("none", "var_weights", "freq_weights")) {
  rows <- if (weighting == "freq_weights") d[rep(seq_len(n), d$w), ] else d
  rows$weight <- if (weighting == "var_weights") rows$w else 1
  fit <- function(terms) {
    # glm reports the working weights from before its last step, so it is run to a fixed point.
    start <- NULL
    for (pass in 1:12) {
      m <- glm(reformulate(terms, models[[name]][[1]]), models[[name]][[2]], rows,
               weights = weight, start = start, epsilon = 1e-14, maxit = 200)
      start <- coef(m)
    }
    m
  }
  m <- fit("F * G + x")
  usable <- if (weighting == "freq_weights") head(covariances, -1) else covariances
  restrictions <- c("FTRUE + GTRUE = 0.1", "x = 2 * FTRUE:GTRUE")
  compare <- function(terms) {
    unrestricted <- fit(terms)
    df <- unrestricted$rank - m$rank
    table <- anova(m, unrestricted, test = "Rao", dispersion = dispersion(unrestricted))
    rows$z <<- added(m, unrestricted)
    augmented <- fit("F * G + x + z")
    tested <- grep("^z", names(coef(augmented)), value = TRUE)
    constraints <- diag(augmented$rank)[names(coef(augmented)) %in% tested, , drop = FALSE]
    list(
      df = df, df_resid = unrestricted$df.residual,
      lr = table$Deviance[2] / dispersion(unrestricted),
      lr_p = if (fixed_scale(m)) anova(m, unrestricted, test = "LRT", dispersion = 1)[2, 5]
             else anova(m, unrestricted, test = "F")[2, 6],
      score = c(list(nonrobust = table$Rao[2] / dispersion(unrestricted)),
                sapply(c("HC0", "HC3", "cluster"), robust_score, restricted = m, unrestricted = unrestricted, simplify = FALSE)),
      wald = lapply(usable, function(v) linearHypothesis(augmented, constraints, vcov. = v(augmented))$Chisq[2]),
      aic_rise = AIC(unrestricted) - AIC(m), bic_rise = BIC(unrestricted) - BIC(m)
    )
  }
  linear <- predict(m, d[1:3, ], type = "response", se.fit = TRUE, dispersion = dispersion(m))
  results[[name]][[weighting]] <- list(
    coef = unname(coef(m)), hat = unname(hatvalues(m))[1:3],
    predicted = unname(linear$fit), predicted_se = unname(linear$se.fit),
    cov = lapply(usable, function(v) { V <- v(m); V[upper.tri(V, TRUE)] }),
    wald = lapply(usable, function(v) linearHypothesis(m, restrictions, vcov. = v(m))$Chisq[2]),
    onehot = list(f = compare("f * G + x"), g = compare("F * g + x"), joint = compare("f * g + x"))
  )
}
cases <- unlist(results, recursive = FALSE)
lines <- sprintf('"%s": %s', names(cases), sapply(cases, toJSON, auto_unbox = TRUE, digits = I(10)))
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "inference.json")
