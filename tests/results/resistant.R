# Reference values from robustbase and quantreg. From the repository's root:
# Rscript tests/results/resistant.R
library(robustbase)
library(quantreg)

fit_all <- function(name) {
  data <- read.csv(sprintf("robustreg/datasets/%s.csv", name))
  model <- reformulate(".", names(data)[ncol(data)])
  set.seed(1)
  lts <- ltsReg(model, data, mcd = FALSE, nsamp = 5000)
  raw <- data[[ncol(data)]] - drop(model.matrix(model, data) %*% lts$raw.coefficients)
  control <- lmrob.control(
    nResample = 5000, refine.tol = 1e-12, rel.tol = 1e-12, scale.tol = 1e-13,
    k.max = 5000, max.it = 5000
  )
  mm <- lmrob(model, data, control = control)
  list(
    h = lts$quan,
    lts_objective = sum(sort(raw^2)[seq_len(lts$quan)]),
    s_scale = mm$scale,
    mm_params = unname(coef(mm)),
    mm_bse = unname(sqrt(diag(vcov(mm)))),
    lad_objective = sum(abs(resid(suppressWarnings(rq(model, data = data)))))
  )
}

values <- sapply(c("stars", "hbk", "wood", "phones"), fit_all, simplify = FALSE)
values$versions <- lapply(c(robustbase = "robustbase", quantreg = "quantreg"), function(name) {
  format(packageVersion(name))
})
jsonlite::write_json(values, "tests/results/resistant.json", digits = NA, auto_unbox = TRUE, pretty = TRUE)
