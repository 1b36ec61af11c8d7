# Run in this directory: Rscript influence.R. Writes influence.json for the rows of pitfalls.json.
d <- as.data.frame(jsonlite::read_json("pitfalls.json", simplifyVector = TRUE)$data)
control <- list(epsilon = 1e-15, maxit = 200)
d$single <- replace(d$g, 1, "single")
fits <- list(
  ols = lm(amount ~ g + x, d),
  weighted = lm(amount ~ g + x, d, weights = trials),
  single_row = lm(amount ~ single + x, d),
  gaussian_log = glm(amount ~ g + x, gaussian("log"), d, control = control),
  inverse_gaussian_log = glm(amount ~ g + x, inverse.gaussian("log"), d, control = control),
  probit = glm(y ~ g + x, binomial("probit"), d, control = control),
  frequency = glm(y ~ g + x, binomial, d, weights = trials, control = control)
)
measure <- function(m) {
  is_glm <- inherits(m, "glm")
  values <- list(hat_diag = hatvalues(m), cooks_d = cooks.distance(m),
                 standard_resid = if (is_glm) rstandard(m, type = "pearson") else rstandard(m))
  if (!is_glm) values$dfb_x <- dfbeta(m)[, "x"] / sqrt(vcov(m)["x", "x"])
  lapply(values, function(v) unname(head(v, 12)))
}
jsonlite::write_json(lapply(fits, measure), "influence.json", digits = I(9), na = "null")
