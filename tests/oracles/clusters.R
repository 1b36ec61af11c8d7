# Writes clusters.json from inference.csv. Run it in this directory: Rscript clusters.R
suppressMessages({library(clubSandwich); library(survey); library(jsonlite)})
d <- read.csv("inference.csv")
d$state <- floor(sqrt(d$firm))  # 7 clusters of about 20 to 90 rows
d$period <- d$year %% 4
d$region <- d$firm %% 6
d$weight <- d$w * (1 + d$year / 20)
d$partial <- ifelse(d$firm == 7 | d$year == 3, NA, d$x)
control <- glm.control(epsilon = 1e-15, maxit = 100)
models <- list(
  ols = list("real", gaussian()), logit = list("binary", binomial()),
  poisson = list("count", poisson()), gamma = list("positive", Gamma("log"))
)
terms <- c(plain = "g + x", effects = "g + x + factor(state) + factor(period)")
slopes <- c("gv", "gw", "x")

fit_model <- function(name, formula, data, weights) {
  environment(formula) <- environment()
  if (name == "ols") return(lm(formula, data, weights = weights))
  fit <- suppressWarnings(glm(formula, models[[name]][[2]], data, weights, control = control))
  suppressWarnings(glm(formula, models[[name]][[2]], data, weights, start = coef(fit), control = control))
}

summarize_clustered <- function(fit, clusters, type) {
  V <- vcovCR(fit, clusters, type)
  contrast <- t(setNames(c(1, -1, 2), slopes)[names(coef(fit))])
  contrast[is.na(contrast)] <- 0
  joint <- Wald_test(fit, constrain_zero(c("gv", "gw")), V, test = "HTZ")
  tests <- coef_test(fit, V, coefs = slopes)
  list(
    cov = c(as.matrix(V)[slopes, slopes]), df = tests$df_Satt, p = tests$p_Satt,
    contrast_df = Wald_test(fit, contrast, V, test = "HTZ")$df_denom,
    joint = c(joint$Fstat, joint$df_denom, joint$p_val)
  )
}

clustered <- list()
cases <- expand.grid(
  model = names(models), weights = c("none", "var_weights", "freq_weights"),
  design = c("plain.state.CR2", "plain.firm.CR2", "effects.state.CR2", "plain.state.CR3", "plain.firm.CR3"),
  stringsAsFactors = FALSE
)
for (i in seq_len(nrow(cases))) {
  case <- cases[i, ]
  design <- strsplit(case$design, ".", fixed = TRUE)[[1]]
  if (case$weights == "freq_weights" && case$design != "plain.state.CR2") next
  data <- if (case$weights == "freq_weights") d[rep(seq_len(nrow(d)), d$w), ] else d
  formula <- as.formula(paste(models[[case$model]][[1]], "~", terms[[design[1]]]))
  fit <- fit_model(case$model, formula, data, if (case$weights == "var_weights") data$weight)
  clustered[[paste(case, collapse = ".")]] <- summarize_clustered(fit, data[[design[2]]], design[3])
}

stratified <- list()
for (name in names(models)) for (unit in c("none", "firm", "year")) for (x in c("x", "partial")) {
  ids <- as.formula(paste("~", if (unit == "none") 1 else unit))
  design <- svydesign(ids, strata = ~region, weights = ~weight, data = d, nest = TRUE)
  formula <- as.formula(paste(models[[name]][[1]], "~ g +", x))
  family <- if (name == "logit") quasibinomial() else models[[name]][[2]]
  fit <- suppressWarnings(svyglm(formula, design, family = family, control = control))
  fit <- suppressWarnings(svyglm(formula, design, family = family, control = control, start = coef(fit)))
  stratified[[paste(name, unit, x, sep = ".")]] <- list(
    coef = unname(coef(fit)), se = unname(SE(fit)), df = fit$df.residual
  )
}
write_json(list(clustered = clustered, stratified = stratified), "clusters.json", digits = I(10), auto_unbox = TRUE)
