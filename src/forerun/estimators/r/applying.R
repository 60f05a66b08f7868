# The lapply family, with some calls made and the others' results copied from those.

# The script's own function of that name is left alone.
stand_in <- function(site, original) {
  if (!identical(original, sites[[site]]$applier)) return(original)
  sites[[site]]$stand_in
}

stand_in_for <- function(name, site) {
  force(site)
  switch(name,
    lapply = function(X, FUN, ...) {
      FUN <- match.fun(FUN)
      if (length(X) <= state$quiet[[site]]) lapply(X, FUN, ...) else sampled(site, X, FUN, ...)
    },
    sapply = function(X, FUN, ..., simplify = TRUE, USE.NAMES = TRUE) {
      FUN <- match.fun(FUN)
      if (length(X) <= state$quiet[[site]]) {
        return(sapply(X, FUN, ..., simplify = simplify, USE.NAMES = USE.NAMES))
      }
      simplified(named(sampled(site, X, FUN, ...), X, USE.NAMES), simplify)
    },
    vapply = function(X, FUN, FUN.VALUE, ..., USE.NAMES = TRUE) {
      FUN <- match.fun(FUN)
      if (length(X) <= state$quiet[[site]]) return(vapply(X, FUN, FUN.VALUE, ..., USE.NAMES = USE.NAMES))
      vapply(named(sampled(site, X, FUN, ...), X, USE.NAMES), identity, FUN.VALUE, USE.NAMES = USE.NAMES)
    },
    replicate = function(n, expr, simplify = "array") {
      once <- eval.parent(substitute(function(...) expr))
      if (n <= state$quiet[[site]]) return(sapply(integer(n), once, simplify = simplify))
      simplified(sampled(site, integer(n), once), simplify)
    },
    Map = function(f, ...) across(site, match.fun(f), list(...), NULL, TRUE),
    mapply = function(FUN, ..., MoreArgs = NULL, SIMPLIFY = TRUE, USE.NAMES = TRUE) {
      simplified(across(site, match.fun(FUN), list(...), MoreArgs, USE.NAMES), SIMPLIFY)
    },
    apply = function(X, MARGIN, FUN, ..., simplify = TRUE) {
      FUN <- match.fun(FUN)
      by_lines <- length(dim(X)) == 2 && is.numeric(MARGIN) && length(MARGIN) == 1
      if (!by_lines || dim(X)[MARGIN] <= state$quiet[[site]] || !simplify) {
        return(if (simplify) apply(X, MARGIN, FUN, ...) else apply(X, MARGIN, FUN, ..., simplify = FALSE))
      }
      X <- as.matrix(X)
      one <- if (MARGIN == 1) function(n) FUN(X[n, ], ...) else function(n) FUN(X[, n], ...)
      results <- `names<-`(sampled(site, seq_len(dim(X)[MARGIN]), one), dimnames(X)[[MARGIN]])
      if (is.recursive(results[[1]])) results else simplified(results, TRUE)
    },
    mclapply = function(X, FUN, ..., mc.cores = getOption("mc.cores", 2L), mc.preschedule = TRUE) {
      X <- as_items(X)
      FUN <- match.fun(FUN)
      forked(site, X, FUN, mc.cores, mc.preschedule, list(...))
    }
  )
}

as_items <- function(X) if (!is.vector(X) || is.object(X)) as.list(X) else X

named <- function(results, X, use_names) {
  if (use_names && is.character(X) && is.null(names(results))) names(results) <- X
  results
}

simplified <- function(results, simplify) {
  if (isFALSE(simplify) || !length(results)) results else simplify2array(results, simplify == "array")
}

across <- function(site, FUN, columns, more, use_names) {
  count <- if (all(lengths(columns))) max(0, lengths(columns)) else 0
  if (count <= state$quiet[[site]]) {
    return(do.call(mapply, c(list(FUN, MoreArgs = more, SIMPLIFY = FALSE, USE.NAMES = use_names), columns), TRUE))
  }
  some <- function(at) .mapply(FUN, lapply(columns, function(x) x[(at - 1) %% length(x) + 1]), more)
  results <- in_stretches(site, columns[[which.max(lengths(columns))]], some)
  if (use_names) named(`names<-`(results, names(columns[[1]])), columns[[1]], TRUE) else results
}

sampled <- function(.site, X, FUN, ...) {
  X <- as_items(X)
  `names<-`(in_stretches(.site, X, function(at) lapply(X[at], FUN, ...)), names(X))
}

in_stretches <- ours(function(site, items, some) {
  loop <- enter(site, length(items))
  on.exit(open_loops <<- open_loops[seq_len(min(loop$level, length(open_loops)))])
  following <- stretches(loop, function() sizes_of(items))
  results <- vector("list", length(items))
  done <- logical(length(items))
  while (!is.null(stretch <- following())) {
    at <- stretch$range[1]:stretch$range[2]
    stretch$start()
    results[at] <- theirs(some(at))
    done[at] <- TRUE
  }
  results <- with_copies(results, which(done))
  leave(loop, sum(done))
  results
})

with_copies <- function(results, ran) {
  if (length(ran) == length(results)) return(results)
  from_s <- clock_s()
  left_out <- length(results) - length(ran)
  results[-ran] <- results[rep_len(ran, left_out)]
  some <- ran[round(seq(1, length(ran), length.out = min(length(ran), 50)))]
  bytes <- shared_bytes(results[some]) / length(some) * left_out
  skip(c(wall = from_s - clock_s(), cpu = 0), bytes = bytes)
  results
}

# Runs rounds of tasks on the job's own workers, and replays the rest as mclapply deals them out.
forked <- ours(function(site, X, FUN, cores, prescheduled, arguments) {
  own <- startsWith(c(names(arguments), character(length(arguments)))[seq_along(arguments)], "mc.")
  count <- length(X)
  whole <- function(items, task) {
    do.call(parallel::mclapply, c(list(items, task, mc.cores = cores, mc.preschedule = prescheduled), arguments[own]), TRUE)
  }
  one <- function(item) do.call(FUN, c(list(item), arguments[!own]), quote = TRUE)
  if (cores < 2 || count < 2) return(if (count) sampled(site, X, one) else list())
  loop <- enter(site, count)
  timed <- function(at) {
    jit_level <<- 0 # R compiles nothing in a forked worker.
    before <- job_times()
    list(value = one(X[[at]]), cost = job_times() - before)
  }
  sizes <- sizes_of(X)
  places <- if (is.null(sizes)) seq_len(count) else sizes
  ranked <- order(places)
  spread <- unique(c(count, 1, order((seq_len(count) * (sqrt(5) - 1) / 2) %% 1)))
  results <- vector("list", count)
  costs <- matrix(NA_real_, count, 2)
  ran <- firsts <- integer()
  width <- 2 * cores
  repeat {
    at <- ranked[spread[(length(ran) + 1):min(length(ran) + width, count)]]
    from_s <- clock_s()
    round <- whole(at, timed)
    failed <- !vapply(round, function(task) is.list(task) && !is.null(task$cost), NA)
    results[at] <- lapply(round, function(task) if (is.list(task)) task$value else task)
    costs[at, ] <- t(vapply(round, function(task) if (is.list(task)) task$cost else c(0, 0), c(0, 0)))
    ran <- c(ran, at)
    if (prescheduled) firsts <- c(firsts, utils::head(at, cores))
    each_s <- (clock_s() - from_s) / length(at)
    spare_s <- loop$allowed_s - (clock_s() - loop$real_from_s)
    # A second round shows more than the workers' start.
    again <- length(ran) == length(at) && clock_s() + 6 * length(at) * each_s < deadline_s
    spent <- !again && spare_s < max(cores * each_s, loop$allowed_s / 4)
    if (length(ran) == count || all(failed) || spent) break
    width <- cores * max(min(floor(spare_s / each_s / cores), 8 * width), 3)
  }
  # A worker's first task also loads what it uses, and copies the pages that it writes to.
  known <- setdiff(ran, if (is.null(sizes) && length(ran) > cores) firsts)
  if (!length(known)) known <- ran
  for (column in 1:2) costs[-ran, column] <- between(places[known], costs[known, column], places[-ran])
  busy_s <- numeric(cores)
  if (prescheduled) {
    busy_s <- tapply(costs[, 1], (seq_len(count) - 1) %% cores, sum)
  } else {
    fork_s <- max(each_s * cores - mean(costs[at, 1]), 0)
    for (cost_s in costs[, 1]) busy_s[which.min(busy_s)] <- min(busy_s) + cost_s + fork_s
  }
  cost <- c(wall = max(busy_s), cpu = sum(costs[, 2])) - (job_times() - loop$from)
  error_s <- max(cost[["wall"]], 0) * scatter(places[utils::head(known, 50)], costs[utils::head(known, 50), 1])
  skip(cost * (length(ran) < count || cost[["wall"]] > 0), error_s, count = count - length(ran))
  results <- with_copies(results, ran)
  leave(loop, length(ran))
  `names<-`(results, names(X))
})
