# Values of fixest, clubSandwich and sandwich on panel.csv, which panel.py writes: Rscript panel.R
# Each section runs if its package is installed, and the others' values are kept.
d <- read.csv("panel.csv")
out <- if (file.exists("panel.json")) jsonlite::read_json("panel.json", simplifyVector = TRUE) else list()
slopes <- c("treated", "x", "z")

if (requireNamespace("fixest", quietly = TRUE)) {
  values <- function(fit) list(params = unname(coef(fit)), bse = unname(fixest::se(fit)),
                               pvalues = unname(fixest::pvalue(fit)))
  two <- y ~ treated + x + z | firm + year
  fit <- fixest::feols(two, d, vcov = "iid")
  out$fixest <- list(
    nonrobust = values(fit),
    HC1 = values(fixest::feols(two, d, vcov = "hetero")),
    by_firm = values(fixest::feols(two, d, cluster = ~firm)),
    by_state = values(fixest::feols(two, d, cluster = ~state)),
    weighted = values(fixest::feols(two, d, weights = ~w, cluster = ~state)),
    three = values(fixest::feols(y ~ treated + x + z | firm + sector^year + site, d, cluster = ~state)),
    driscoll_kraay = values(fixest::feols(two, d, vcov = fixest::vcov_DK(time = "year", lag = 2))),
    within = unname(fixest::r2(fit, "wr2")),
    year_effects = unname(fixest::fixef(fit)$year)
  )
}

if (requireNamespace("clubSandwich", quietly = TRUE)) {
  values <- function(fit, type) {
    cov <- clubSandwich::vcovCR(fit, d$state, type)
    table <- clubSandwich::coef_test(fit, cov, coefs = slopes)
    joint <- clubSandwich::Wald_test(fit, clubSandwich::constrain_zero(slopes), cov, test = "HTZ")
    list(bse = table$SE, df = table$df_Satt, pvalues = table$p_Satt,
         joint = c(joint$Fstat, joint$df_denom, joint$p_val))
  }
  pooled <- lm(y ~ treated + x + z, d)
  out$club <- list(
    CR2 = values(pooled, "CR2"),
    CR3 = values(pooled, "CR3"),
    effects = values(lm(y ~ treated + x + z + factor(firm) + factor(year), d), "CR2"),
    crossing = values(lm(y ~ treated + x + z + factor(site) + factor(year), d), "CR2")
  )
}
jsonlite::write_json(out, "panel.json", digits = 12, auto_unbox = TRUE)
