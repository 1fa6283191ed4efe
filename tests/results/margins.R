# Reference values from car, emmeans and marginaleffects, on simulated data that are saved with them.
# From the repository's root: Rscript tests/results/margins.R
library(emmeans)
library(marginaleffects)

set.seed(3)
n <- 90
data <- data.frame(
  arm = factor(sample(c("a", "b", "c"), n, TRUE, c(0.5, 0.3, 0.2))),
  dose = sample(c(0.5, 1, 2), n, TRUE),
  male = rbinom(n, 1, 0.3),
  x = round(rnorm(n, 80, 5), 1),
  z = round(rlnorm(n), 3),
  w = round(runif(n, 0.5, 3), 2)
)
data$y <- with(data, round(x / 4 + (arm == "b") * (x - 75) / 3 + dose + log(z) + rt(n, 4), 2))
hc3 <- function(fit) sandwich::vcovHC(fit, "HC3")

tests <- function(fit, type) {
  table <- car::Anova(fit, type = type, vcov. = hc3(fit))
  table <- table[!rownames(table) %in% c("(Intercept)", "Residuals"), ]
  list(term = rownames(table), F = table$F, df = table$Df, p = table$`Pr(>F)`)
}
means <- function(fit, specs, ...) {
  grid <- emmeans(fit, specs, vcov. = hc3(fit), ...)
  pairs <- function(adjust) summary(contrast(grid, "revpairwise"), adjust = adjust)
  list(
    means = unname(as.matrix(summary(grid)[c("emmean", "SE", "df", "lower.CL", "upper.CL")])),
    pairs = unname(as.matrix(pairs("none")[c("estimate", "SE", "p.value")])),
    holm = pairs("holm")$p.value,
    tukey = pairs("tukey")$p.value
  )
}
slopes <- function(fit, ...) {
  table <- avg_slopes(fit, vcov = hc3(fit), numderiv = "richardson", ...)
  list(variable = table$term, effect = table$estimate, se = table$std.error)
}

crossed <- lm(y ~ arm * factor(dose) + arm * x + male + log(z), data)
sums <- lm(
  y ~ arm * dose * x, transform(data, dose = factor(dose), x = x - mean(x)),
  contrasts = list(arm = contr.sum, dose = contr.sum)
)
curved <- y ~ arm * x + I(x^2) + male * log(z) + factor(dose)
values <- list(
  data = data,
  type_2 = tests(crossed, 2),
  type_3 = tests(sums, 3),
  arm = means(crossed, ~arm),
  arm_at = means(crossed, ~arm, at = list(x = c(70, 75), dose = c(1, 2))),
  arm_by = means(crossed, ~ arm | dose),
  male = means(crossed, ~male),
  slopes = slopes(lm(curved, data)),
  weighted = slopes(lm(curved, data, weights = w), wts = "w"),
  spline = slopes(lm(y ~ arm * splines::bs(x, df = 4), data), variables = "x"),
  versions = sapply(c("car", "emmeans", "marginaleffects"), \(name) format(packageVersion(name)))
)
jsonlite::write_json(values, "tests/results/margins.json", digits = 12, dataframe = "columns")
