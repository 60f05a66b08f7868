# A permutation test for each of many genes, on two workers.
library(parallel)
genes <- as.integer(commandArgs(trailingOnly = TRUE)[1])
test_gene <- function(gene) {
  set.seed(gene)
  values <- rnorm(200)
  seen <- mean(values[1:100]) - mean(values[101:200])
  shuffled <- replicate(2000, {
    mixed <- sample(values)
    mean(mixed[1:100]) - mean(mixed[101:200])
  })
  mean(abs(shuffled) >= abs(seen))
}
p_values <- unlist(mclapply(seq_len(genes), test_gene, mc.cores = 2))
cat(sum(p.adjust(p_values, "BH") < 0.05), "of", length(p_values), "differ\n")
