# Run in this directory: Rscript equivalents.R. Evaluates each piece of R code in the tables of
# docs/equivalents.md and writes equivalents.json. Needs sandwich, car, MASS, statmod, forcats,
# rpart, marginaleffects, modelsummary, ggplot2 and jsonlite.
library(sandwich)
set.seed(1)
size <- 300
d <- data.frame(job = sample(c("baker", "clerk", "miner", "nurse"), size, TRUE),
                housing = sample(c("own", "rent"), size, TRUE), x = round(runif(size, -1, 1), 2),
                z = round(runif(size, -1, 1), 2), t = round(runif(size, 1, 2), 1),
                n = sample(3, size, TRUE), firm = rep(1:60, 5), year = rep(1:50, each = 6))
mu <- exp(0.5 * (d$job > "d") + 0.3 * d$x)
d <- cbind(d, hits = rbinom(size, 4, mu / 3), misses = d$n, binary = rbinom(size, 1, mu / 3),
           count = rnbinom(size, 2, mu = 2 * mu), positive = round(rgamma(size, 9, 9 / mu), 2))
path <- tempfile()
glm <- function(...) {
  call <- match.call(stats::glm, sys.call())
  call[[1]] <- quote(stats::glm)
  call$control <- quote(list(epsilon = 1e-13, maxit = 100))
  eval.parent(call)
}

read_code <- function(section) {
  lines <- readLines("../../docs/equivalents.md")
  lines <- lines[cumsum(startsWith(lines, "## ")) == match(section, sub("## ", "", grep("^## ", lines, value = TRUE)))]
  cells <- sapply(strsplit(grep("^\\| ", lines, value = TRUE), " \\| "), `[`, 2)
  gsub("`", "", unlist(regmatches(cells, gregexpr("`[^`]+`", cells))))
}
run_code <- function(code) {
  capture.output(value <- eval(parse(text = code), globalenv()))
  value
}
to_numbers <- function(value) {
  numbers <- if (inherits(value, c("summary.lm", "summary.glm"))) coef(value)
  else if (inherits(value, "lm")) head(fitted(value), 5)
  else if (inherits(value, "anova")) na.omit(value[[ncol(value)]])
  else if (inherits(value, "slopes")) value[order(value$term), c("estimate", "std.error")]
  else if (inherits(value, "ggplot")) value$data$estimate[order(as.character(value$data$term))]
  else if (inherits(value, "rpart")) head(value$where, 40) == value$where[1]
  else if (is.factor(value)) head(as.integer(value), 40)
  else if (is.data.frame(value)) as.numeric(gsub("[()]", "", value[value$part == "estimates", 4]))
  else if (is.list(value)) c(head(value$fit, 5), head(value$se.fit, 5))
  else if (NROW(value) == size) head(value, 5)
  else value
  as.numeric(unlist(numbers))
}

output <- list(data = d, Models = list(), Formulas = list(), Grouping = list(),
               Covariances = list(), `After the fit` = list())
f <- y ~ job + x + z
for (code in read_code("Models")) {
  response <- if (grepl("poisson|negative|nb", code)) "count" else if (grepl("binomial", code)) "binary" else "positive"
  d$y <- d[[response]]
  fit <- run_code(code)
  table <- coef(if (inherits(fit, "lm")) summary(fit) else fit)
  output$Models[[code]] <- list(response = response, values = as.numeric(table[, 1:2]))
}
for (code in read_code("Formulas")) {
  fit <- glm(run_code(code), if (grepl("cbind", code)) binomial else gaussian, d)
  output$Formulas[[code]] <- c(coef(fit)[1], to_numbers(fit))
}
for (code in read_code("Grouping")) output$Grouping[[code]] <- to_numbers(run_code(code))

levels <- d$job
fits <- list(ols = c("positive", "lm(f, d)"), logit = c("binary", "glm(f, binomial, d)"),
             gamma = c("positive", "glm(f, Gamma, d)"))
for (name in names(fits)) {
  d$y <- d[[fits[[name]][1]]]
  d$job <- levels
  onehot <- run_code(fits[[name]][2])
  d$job <- factor(levels > "d", labels = c("a", "b"))
  m <- run_code(fits[[name]][2])
  skipped <- c(ols = "LRT|Rao|pearson|confint.default", logit = '"F"|confint\\(', gamma = "LRT|Rao|confint\\(")
  for (section in c("Covariances", "After the fit")) {
    for (code in grep(skipped[name], read_code(section), value = TRUE, invert = TRUE)) {
      output[[section]][[code]][name] <- list(to_numbers(run_code(code)))
    }
  }
}
jsonlite::write_json(output, "equivalents.json", dataframe = "columns", digits = I(9), auto_unbox = TRUE)
