# Runs the named peers that are installed, on the files that peers.py wrote to a directory.
args <- commandArgs(trailingOnly = TRUE)
get_path <- function(name) file.path(args[1], name)
metadata <- jsonlite::fromJSON(get_path("metadata.json"))
train <- read.csv(get_path("train.csv"))
test <- read.csv(get_path("test.csv"))
factors <- c(metadata$nominal, names(metadata$ordinal))
for (name in factors) {
  levels <- if (name %in% metadata$nominal) sort(unique(train[[name]])) else metadata$ordinal[[name]]
  train[[name]] <- droplevels(factor(train[[name]], levels))
  test[[name]] <- factor(test[[name]], levels(train[[name]]))
  test[[name]][is.na(test[[name]])] <- names(which.max(table(train[[name]])))
}
predictors <- setdiff(names(train), "y")
# DMR and smurf fail on numerics of very different scales.
for (name in setdiff(predictors, factors)) {
  test[[name]] <- (test[[name]] - mean(train[[name]])) / sd(train[[name]])
  train[[name]] <- c(scale(train[[name]]))
}

peers <- list(
  DMR = list(package = "DMRnet", families = "binomial", fit = function() {
    best <- DMRnet::gic.DMR(DMRnet::DMR(train[predictors], factor(train$y), family = "binomial"))
    function() list(mean = c(predict(best, test[predictors], type = "response")))
  }),
  smurf = list(package = "smurf", families = c("binomial", "poisson"), fit = function() {
    p <- smurf::p
    penalty_types <- ifelse(factors %in% metadata$nominal, "gflasso", "flasso")
    terms <- c(sprintf("p(%s, pen = '%s')", factors, penalty_types), setdiff(predictors, factors))
    fit <- smurf::glmsmurf(reformulate(terms, "y"), get(metadata$family)(), train,
                           lambda = "is.bic", pen.weights = "stand")
    function() list(mean = c(predict(fit, newdata = test, type = "response")))
  }),
  lasso = list(package = "glmnet", families = c("binomial", "poisson"), fit = function() {
    build_dummies <- function(rows) model.matrix(~ ., rows[predictors])[, -1]
    fit <- glmnet::cv.glmnet(build_dummies(train), train$y, family = metadata$family)
    function() list(mean = c(predict(fit, build_dummies(test), s = "lambda.min", type = "response")))
  })
)

runs <- list()
for (name in intersect(names(peers), args[-1])) {
  peer <- peers[[name]]
  if (!(metadata$family %in% peer$families && requireNamespace(peer$package, quietly = TRUE))) next
  set.seed(0)
  try({
    seconds <- system.time(predict_test <- suppressWarnings(peer$fit()))[["user.self"]]
    runs[[length(runs) + 1]] <- c(list(peer = name, seconds = seconds), predict_test())
  })
}
jsonlite::write_json(runs, get_path("runs.json"), auto_unbox = TRUE, digits = NA)
