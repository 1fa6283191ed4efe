# Values of fixest's fepois and emmeans on counts made from panel.csv: Rscript log_link.R
# Each section runs if its package is installed, and the other's values are kept.
d <- read.csv("panel.csv")
d$count <- floor(pmax(d$y, 0) / 3)
out <- if (file.exists("log_link.json")) jsonlite::read_json("log_link.json", simplifyVector = TRUE) else list()

if (requireNamespace("fixest", quietly = TRUE)) {
  values <- function(...) {
    fit <- fixest::fepois(count ~ treated + x + z | firm + year, d, ...,
                          glm.tol = 1e-12, fixef.tol = 1e-11, glm.iter = 100)
    list(params = unname(coef(fit)), bse = unname(fixest::se(fit)), nobs = nobs(fit))
  }
  out$fixest <- list(
    HC1 = values(vcov = "hetero"),
    by_firm = values(cluster = ~firm),
    weighted = values(weights = ~w, cluster = ~state)
  )
}

if (requireNamespace("emmeans", quietly = TRUE)) {
  fit <- glm(count ~ factor(sector) * treated + x, poisson, d, control = list(epsilon = 1e-13))
  means <- emmeans::emmeans(fit, "sector", vcov. = sandwich::vcovHC(fit, "HC3"), type = "response")
  out$emmeans <- list(
    means = as.matrix(summary(means)[c("rate", "SE", "asymp.LCL", "asymp.UCL")]),
    ratios = as.matrix(summary(pairs(means, reverse = TRUE))[c("ratio", "SE")])
  )
}
jsonlite::write_json(out, "log_link.json", digits = 12, auto_unbox = TRUE)
