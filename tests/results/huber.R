# Reference values from MASS and sandwich. From the repository's root: Rscript tests/results/huber.R
library(MASS)
library(sandwich)

boston <- read.csv("robustreg/datasets/boston.csv")
model <- crime ~ rooms + dist
n <- nrow(boston)

# rlm settles on a tau of its own; the tests fix ours at the same value.
fit <- rlm(model, boston, maxit = 5000, acc = 1e-14)
se <- function(cov) unname(sqrt(diag(cov)))
fixed <- list(
  tau = 1.345 * fit$s,
  params = unname(coef(fit)),
  nonrobust = unname(summary(fit)$coefficients[, 2]),
  HC0 = se(sandwich(fit)),
  HC1 = se(sandwich(fit, adjust = TRUE)),
  one_way = se(vcovCL(fit, boston$tax, type = "HC1")),
  two_way = se(vcovCL(fit, boston[c("tax", "pupil_ratio")], type = "HC1", multi0 = FALSE)),
  HAC = se(NeweyWest(fit, lag = 4, prewhite = FALSE))
)

# Huber's proposal 2 is the censored equation at level (n - p) E[psi^2] / k^2. Match the levels.
level <- (n - 2) * (2 + log(n)) / n
psi_squared <- function(k) 2 * pnorm(k) - 1 + 2 * k^2 * pnorm(-k) - 2 * k * dnorm(k)
k <- uniroot(function(k) (n - 3) * psi_squared(k) / k^2 - level, c(1, 50), tol = 1e-14)$root
joint <- rlm(model, boston, k = k, k2 = k, scale.est = "Huber", maxit = 5000, acc = 1e-14)
censored <- list(tau = k * joint$s, params = unname(coef(joint)), HC0 = se(sandwich(joint)))

versions <- sapply(c("MASS", "sandwich"), function(name) format(packageVersion(name)))
jsonlite::write_json(
  list(versions = as.list(versions), fixed = fixed, censored = censored),
  "tests/results/huber.json", digits = NA, auto_unbox = TRUE, pretty = TRUE
)
