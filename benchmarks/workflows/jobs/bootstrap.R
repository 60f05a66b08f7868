# Bootstrap a regression, and collect the coefficients row by row.
set.seed(1)
draws <- as.integer(commandArgs(trailingOnly = TRUE)[1])
fit_once <- function(draw) coef(glm(am ~ wt, binomial, mtcars[sample(32, replace = TRUE), ]))
slopes <- suppressWarnings(sapply(seq_len(draws), fit_once))
kept <- NULL
for (draw in seq_len(draws %/% 4)) {
  kept <- rbind(kept, coef(lm(mpg ~ wt + hp, mtcars[sample(32, replace = TRUE), ])))
}
print(apply(slopes, 1, median))
print(colMeans(kept))
