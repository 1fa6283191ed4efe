# Reference values from limma. From the repository's root: Rscript tests/results/limma.R
library(limma)

set.seed(1)
samples <- data.frame(group = rep(c("a", "b", "c"), each = 4), batch = c("u", "v"), age = runif(12))
design <- model.matrix(~ group + batch + age, samples)

analyse <- function(spreads, gaps) {
  Y <- round(matrix(rnorm(40 * 12), 40) * spreads + 8, 3)
  Y[1:5, 5:8] <- Y[1:5, 5:8] + 3
  Y[gaps] <- NA
  fit <- lmFit(Y, design)
  one <- topTable(eBayes(fit), "groupb", Inf, sort.by = "none", confint = TRUE)
  found <- list(Y = t(Y), prior = with(eBayes(fit), c(1 / df.prior, s2.prior)), one = one)
  if (length(gaps)) return(found) # with gaps, limma's contrasts are approximate
  pair <- eBayes(contrasts.fit(fit, c(0, -1, 1, 0, 0)))
  c(found, list(
    pair = topTable(pair, 1, Inf, sort.by = "none"),
    term = topTable(eBayes(fit), 2:3, Inf, sort.by = "none")
  ))
}

spreads <- sqrt(4 / rchisq(40, 4))
cases <- list(
  varying = analyse(spreads, NULL),
  gaps = analyse(spreads, cbind(c(1, 2, 2, 9, 30), c(3, 3, 7, 3, 12)))
)
repeat { # until limma finds one variance for all
  cases$equal <- analyse(1, NULL)
  if (cases$equal$prior[1] == 0) break
}
jsonlite::write_json(
  list(version = format(packageVersion("limma")), samples = samples, cases = cases),
  "tests/results/limma.json", digits = I(10), auto_unbox = TRUE, dataframe = "columns", na = "null"
)
