# Paths of R's step(). Run in this directory: Rscript step.R
# Writes step_data.csv and step.json.
library(jsonlite)
set.seed(31)
n <- 240
d <- data.frame(
  a = sample(letters[1:4], n, TRUE), b = sample(c("u", "v", "w"), n, TRUE),
  c = sample(c("no", "yes"), n, TRUE), e = sample(c("p", "q", "r"), n, TRUE),
  x = round(rnorm(n), 3), z = round(runif(n), 3),
  precision = sample(1:3, n, TRUE), count = sample(1:3, n, TRUE), time = round(runif(n, 1, 3), 2)
)
d$twin <- toupper(d$b)
eta <- with(d, 0.7 * (a %in% c("b", "d")) - 0.8 * (b == "v") * (c == "yes") + 0.4 * x + 0.25 * z)
d$binary <- rbinom(n, 1, plogis(1.5 * eta - 0.3))
d$events <- rpois(n, d$time * exp(0.6 * eta))
d$normal <- round(eta + rnorm(n), 3)
d$positive <- round(rgamma(n, 4, 4 / exp(0.4 * eta)), 4)
write.csv(d, "step_data.csv", row.names = FALSE, quote = FALSE)

families <- list(
  logit = list("binary", binomial()), probit = list("binary", binomial("probit")),
  poisson = list("events", poisson()), gaussian = list("normal", gaussian()),
  gamma = list("positive", Gamma()), gamma_log = list("positive", Gamma("log"))
)
get_history <- function(fit) with(fit$anova, list(
  step = I(as.character(Step)), df_resid = I(`Resid. Df`), deviance = I(`Resid. Dev`), aic = I(AIC)
))

run <- function(family, weights, direction, criterion, terms, keep = character()) {
  rows <- if (weights == "freq") d[rep(seq_len(n), d$count), ] else d
  rows$w <- if (weights == "var") rows$precision else 1
  if (startsWith(family, "gamma")) rows$w <- rows$w / mean(rows$w)
  # glm's tolerance for aliasing is epsilon / 1000, which must stay above rounding error.
  control <- glm.control(if (grepl("twin", terms)) 1e-10 else 1e-13, maxit = 100)
  fixed <- if (family == "poisson") "offset(log(time))" else "1"
  upper <- reformulate(c(terms, fixed), families[[family]][[1]])
  lower <- reformulate(c(keep, fixed), families[[family]][[1]])
  fit <- glm(if (direction == "forward") lower else upper, families[[family]][[2]], rows,
             weights = w, control = control)
  k <- if (criterion == "aic") 2 else log(nrow(rows))
  selected <- step(fit, list(lower = lower, upper = upper), direction = direction, k = k, trace = 0)
  c(list(family = family, weights = weights, direction = direction, criterion = criterion,
         terms = terms, keep = I(keep), fitted = I(head(predict(selected, d, "response"), 5))),
    get_history(selected))
}

pairs <- "(a + b + c + e)^2 + x + z + a:x + c:z + x:z"
cases <- list()
for (family in names(families)) {
  for (weights in c("none", "var", "freq")) {
    for (direction in c("both", "backward", "forward")) {
      cases <- c(cases, list(run(family, weights, direction, "aic", pairs)))
    }
    cases <- c(cases, list(run(family, weights, "both", "bic", pairs)))
  }
  cases <- c(cases, list(
    run(family, "none", "both", "aic", pairs, c("a*e", "z")),
    run(family, "none", "forward", "bic", pairs, "e"),
    run(family, "none", "both", "aic", "a + b*c + twin + e + x"),
    run(family, "none", "both", "aic", "a*b*c + x")
  ))
}

write_json(list(r = R.version.string, cases = cases), "step.json",
           auto_unbox = TRUE, digits = 10)
