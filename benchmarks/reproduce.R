# The lasso (glmnet) and the group lasso (grpreg) with all pairs of factors, for reproduce.py.
#
#   Rscript reproduce.R DIRECTORY
#
# DIRECTORY holds task.json (factors, continuous, models, refit) and rows.csv (role, y and the predictors).
# Each path is fitted on the "train" rows and its penalty chosen by the "tune" rows' deviance.
# With refit, the model at that penalty is then fitted on both. Prints JSON: for each method, the
# predicted means of the "test" rows and the number of non-zero categorical coefficients.
suppressPackageStartupMessages({
  library(Matrix)
  library(glmnet)
  library(grpreg)
})
directory <- commandArgs(trailingOnly = TRUE)[1]
task <- jsonlite::fromJSON(file.path(directory, "task.json"))
rows <- read.csv(file.path(directory, "rows.csv"), na.strings = "")
for (name in task$factors) {
  counts <- table(rows[[name]][rows$role != "test"])
  # The most frequent level is the reference; levels that only test rows have map to it.
  rows[[name]] <- factor(rows[[name]], names(sort(counts, decreasing = TRUE)))
  rows[[name]][is.na(rows[[name]])] <- levels(rows[[name]])[1]
}
pairs <- sprintf("(%s)^2", paste(task$factors, collapse = " + "))
design <- sparse.model.matrix(reformulate(pairs), rows)
continuous <- as.matrix(rows[unlist(task$continuous)])
x <- cbind(design[, -1], continuous)
term <- attr(design, "assign")[-1]
categorical <- seq_len(ncol(x)) <= length(term)
term <- c(term, max(term) + seq_len(ncol(continuous)))

# Each gives the penalties, and the intercepts and coefficients as a column for each penalty.
path_fitters <- list(
  "lasso" = function(x, y, term, ...) {
    fit <- glmnet(x, y, "binomial", nlambda = 30, lambda.min.ratio = 0.005, ...)
    list(lambda = fit$lambda, beta = as.matrix(coef(fit)))
  },
  "group lasso" = function(x, y, term, ...) {
    fit <- grpreg(as.matrix(x), y, term, family = "binomial", nlambda = 30, lambda.min = 0.005, warn = FALSE, ...)
    list(lambda = fit$lambda, beta = fit$beta)
  }
)

fit_path <- function(fitter, row_mask, ...) {
  present <- colSums(x[row_mask, ] != 0) > 0
  fit <- fitter(x[row_mask, present], rows$y[row_mask], term[present], ...)
  beta <- matrix(0, ncol(x) + 1, length(fit$lambda))
  beta[c(TRUE, present), ] <- fit$beta
  list(lambda = fit$lambda, beta = beta)
}

compute_linear_predictor <- function(role, beta) as.matrix(cbind(1, x[rows$role == role, ]) %*% beta)

results <- lapply(path_fitters[task$models], function(fitter) {
  fit <- fit_path(fitter, rows$role == "train")
  sign <- 2 * rows$y[rows$role == "tune"] - 1
  best <- which.max(colSums(plogis(sign * compute_linear_predictor("tune", fit$beta), log.p = TRUE)))
  if (task$refit) {
    fit <- fit_path(fitter, rows$role != "test", lambda = fit$lambda[seq_len(best)])
    best <- length(fit$lambda)
  }
  beta <- fit$beta[, best]
  list(mean = drop(plogis(compute_linear_predictor("test", beta))), size = sum(beta[-1][categorical] != 0))
})
cat(jsonlite::toJSON(results, digits = NA, auto_unbox = TRUE))
