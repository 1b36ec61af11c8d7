# Binarized German credit with all pairs: aliased and separated columns.
# Run in this directory (it takes minutes): Rscript step_german.R
library(jsonlite)
german <- read.csv("../../catglm/datasets/german_credit.csv")
groups <- fromJSON("step_german_groups.json", simplifyVector = FALSE)
for (name in names(groups)) german[[name]] <- german[[name]] %in% unlist(groups[[name]][[2]])
numeric <- setdiff(names(Filter(is.numeric, german)), "y")
factors <- setdiff(names(german), c(numeric, "y"))
formula <- reformulate(c(sprintf("(%s)^2", paste(factors, collapse = " + ")), numeric), "y")
fit <- suppressWarnings(glm(formula, binomial, german, control = glm.control(1e-10, 100)))
selected <- suppressWarnings(step(fit, direction = "both", trace = 0))

trace <- with(selected$anova, list(
  step = as.character(Step), df_resid = `Resid. Df`, deviance = `Resid. Dev`, aic = AIC
))
write_json(trace, "step_german.json", digits = 10)
