# Writes instruments.csv, and the values of AER, clubSandwich and fixest on it: Rscript instruments.R
# Each section runs if its package is installed, and the others' values are kept.
set.seed(4)
n <- 240
d <- data.frame(firm = (1:n - 1) %/% 8, year = 1:n %% 8, w = rnorm(n), z1 = rnorm(n), z2 = runif(n, 0, 3),
                lot = sample(c("a", "b", "c"), n, TRUE), p = rlnorm(n, 0, 0.6), f = sample(3, n, TRUE))
d$state <- d$firm %% 13
hidden <- rnorm(n)
d$d1 <- d$z1 + d$z2 / 2 + d$w / 2 + cos(d$firm) + hidden + rnorm(n)
d$d2 <- d$z2 + (d$lot == "b") - hidden / 2 + rnorm(n)
d$y <- d$d1 - d$d2 / 2 + d$w + sin(d$firm) + hidden + rlnorm(n, 0, 1.5)
write.csv(format(d, digits = 3, trim = TRUE), "instruments.csv", row.names = FALSE, quote = FALSE)
d <- read.csv("instruments.csv")
file <- "instruments.json"
out <- if (file.exists(file)) jsonlite::read_json(file, simplifyVector = TRUE) else list()

if (requireNamespace("AER", quietly = TRUE)) {
  values <- function(fit, cov) list(params = as.list(coef(fit)[c("w", "d1")]),
                                    bse = as.list(sqrt(diag(cov))[c("w", "d1")]))
  one <- AER::ivreg(y ~ w + d1 | w + z1 + z2, data = d)
  two <- AER::ivreg(y ~ w + d1 + d2 | w + z1 + z2 + lot, data = d)
  weighted <- AER::ivreg(y ~ w + d1 | w + z1 + z2, data = d, weights = p)
  corrected <- clubSandwich::vcovCR(two, d$state, "CR2")
  weak <- function(cov) unname(summary(two, vcov. = cov, diagnostics = TRUE)$diagnostics[1:2, "statistic"])
  out$AER <- list(
    nonrobust = values(one, vcov(one)),
    HC0 = values(two, sandwich::vcovHC(two, "HC0")),
    HC1 = values(two, sandwich::vcovHC(two, "HC1")),
    weighted = values(weighted, sandwich::vcovHC(weighted, "HC1")),
    HAC = values(one, sandwich::NeweyWest(one, 3, prewhite = FALSE)),
    CR1 = values(two, sandwich::vcovCL(two, d$state, "HC1")),
    CR2 = values(two, corrected),
    CR3 = values(two, clubSandwich::vcovCR(two, d$state, "CR3")),
    CR2_df = clubSandwich::coef_test(two, corrected, coefs = c("w", "d1"))$df_Satt,
    F_nonrobust = weak(NULL),
    F_HC0 = weak(sandwich::sandwich),
    rsquared = summary(two)$r.squared
  )
}

if (requireNamespace("fixest", quietly = TRUE)) {
  values <- function(fit) {
    named <- function(x) list(w = x[["w"]], d1 = x[["fit_d1"]])
    list(params = named(coef(fit)), bse = named(fixest::se(fit)))
  }
  two <- y ~ w | firm + year | d1 + d2 ~ z1 + z2 + lot
  clustered <- fixest::feols(two, d, cluster = ~state)
  out$fixest <- list(
    nonrobust = values(fixest::feols(two, d, vcov = "iid")),
    HC1 = values(fixest::feols(two, d, vcov = "hetero")),
    CR1 = values(clustered),
    weighted = values(fixest::feols(two, d, weights = ~p, cluster = ~state)),
    driscoll_kraay = values(fixest::feols(two, d, vcov = fixest::vcov_DK(time = "year", lag = 2))),
    F_CR1 = unname(sapply(fixest::fitstat(clustered, "ivwald"), `[[`, "stat"))
  )
}
jsonlite::write_json(out, file, digits = 12, auto_unbox = TRUE)
