# Run in this directory: Rscript pitfalls.R. Writes pitfalls.json, with the rows and R's results.
library(sandwich)
set.seed(1)
d <- data.frame(g = rep(c("a", "b", "c"), 20), h = rep(c("u", "v"), each = 30),
                x = round(rnorm(60), 3), trials = sample(2:9, 60, TRUE))
eta <- (d$g == "b") + d$x / 2 - 0.3
d$y <- rbinom(60, 1, plogis(eta))
d$amount <- round(rgamma(60, 4, 4 / exp(eta)), 3)
d$share <- rbinom(60, d$trials, plogis(eta)) / d$trials

logit <- glm(y ~ g + x, binomial, d, control = list(epsilon = 1e-15))
errors <- sapply(paste0("HC", 0:3), function(type) unname(sqrt(diag(vcovHC(logit, type)))),
                 simplify = FALSE)
gain <- function(response, family) {
  aic <- function(terms) AIC(glm(reformulate(terms, response), family, d, weights = trials,
                                 control = list(epsilon = 1e-15, maxit = 100)))
  aic("x") - aic(c("g", "x"))
}
gains <- list(gaussian = gain("amount", gaussian), gamma = gain("amount", Gamma),
              binomial = gain("share", binomial))
jsonlite::write_json(list(data = d, errors = errors, aic_gain = gains), "pitfalls.json",
                     dataframe = "columns", digits = 12, auto_unbox = TRUE)
