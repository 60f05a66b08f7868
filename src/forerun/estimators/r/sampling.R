# Chooses which iterations run, and adds the cost of the others to the job's clock.

QUIET_S <- 0.05 # A loop that takes less is left as it is written.
STOPS <- 8
LONE_SCATTER <- 0.15 # taken for periodic work, which is timed once
FEW_ITEMS <- 4 # So few may be unlike steps, and all run.
NESTED_SHARE <- 1 / 4
skipped <- c(wall = 0, cpu = 0)
jumps <- 0
looped_s <- 0 # in outermost loops, with what they skipped
open_loops <- list()

clock_s <- function() as.numeric(Sys.time())

# As the job would see them, had it skipped nothing.
job_times <- function() c(wall = clock_s(), cpu = sum(proc.time()[-3], na.rm = TRUE)) + skipped

skip <- function(cost, error_s = 0, bytes = 0, count = 0) {
  skipped <<- skipped + cost
  jumps <<- jumps + (count > 0)
  emit("jump", cost[["wall"]], cost[["cpu"]], error_s, bytes, count)
}

# Of files, or of the parts of a list. NULL where the items have no size, or all have the same.
sizes_of <- function(items) {
  if (length(items) > 1e5) return(NULL)
  sizes <- if (is.character(items)) {
    if (file.exists(items[[1]])) file.size(items)
  } else if (is.list(items)) {
    vapply(items, function(item) as.numeric(NROW(item)), 0, USE.NAMES = FALSE)
  }
  if (length(unique(sizes)) > 1 && !anyNA(sizes)) sizes
}

# The time for a loop that starts now. An earlier run of it that an error left is forgotten.
enter <- function(site, count) {
  open_loops <<- Filter(function(loop) loop$site != site, open_loops)
  around <- if (length(open_loops)) open_loops[[length(open_loops)]]
  allowed_s <- if (is.null(around)) allowance_s else around$allowed_s * max(NESTED_SHARE, 1 / around$count)
  allowed_s <- min(allowed_s, max(deadline_s - clock_s(), 0) / 5)
  loop <- list(
    site = site, count = count, allowed_s = allowed_s, level = length(open_loops),
    from = job_times(), real_from_s = clock_s()
  )
  open_loops[[length(open_loops) + 1]] <<- loop
  loop
}

leave <- function(loop, ran) {
  open_loops <<- open_loops[seq_len(min(loop$level, length(open_loops)))]
  spent_s <- job_times()[["wall"]] - loop$from[["wall"]]
  place <- sites[[loop$site]]
  if (spent_s < QUIET_S) {
    state$quiet[loop$site] <- max(loop$count, min(4 * loop$count, loop$count * QUIET_S / spent_s))
  } else if (!loop$level) {
    looped_s <<- looped_s + spent_s
    emit("loop", place$file, place$line, loop$count, ran, spent_s)
  }
  if (ran < loop$count && place$writes) {
    state$wrote <- place
    emit("note", "writes", place$file, place$line)
  }
}

# Deals out stretches of 1..count in rising order. Each call times the stretch before it, and
# returns the next, or NULL after the last.
stretches <- function(loop, sizes_from, rare_from = function() NULL) {
  count <- loop$count
  timed <- NULL # from, to, and the wall and CPU time of each iteration
  last <- c(0, 0)
  starts <- sizes <- rare <- before <- real_s <- NULL
  width <- 1

  plan <- function(each_s) {
    stops <- min(max(floor(loop$allowed_s / each_s), 3), STOPS)
    width <<- max(floor(loop$allowed_s / stops / each_s), 1)
    left <- (last[2] + 1):count
    if (!is.null(sizes <<- sizes_from())) {
      ranked <- left[order(sizes[left])]
      starts <<- sort(unique(ranked[round(seq(1, length(left), length.out = min(stops * width, 64)))]))
      width <<- 1
    } else {
      starts <<- unique(round(seq(last[2] + 1, count - width + 1, length.out = stops + 1)))[-1]
      # Work that comes less than once in a stretch is timed apart from the rest.
      marked <- rare_from()
      if (any(marked > last[2]) && length(marked) * width < count) {
        rare <<- marked
        ahead <- rare[rare > last[2]]
        starts <<- sort(unique(c(starts - starts %in% rare, ahead[ceiling(length(ahead) / 2)])))
      }
    }
  }

  function() {
    if (last[2]) {
      size <- last[2] - last[1] + 1
      timed <<- rbind(timed, c(last, (job_times() - before) / size))
      real_each_s <- max(clock_s() - real_s, 1e-6) / size
    }
    if (last[2] && is.null(starts) && last[2] < count) {
      spent_s <- clock_s() - loop$real_from_s
      rest_s <- real_each_s * (count - last[2])
      warm <- last[2] > 1 && spent_s > loop$allowed_s / STOPS || spent_s > loop$allowed_s
      few <- count <= FEW_ITEMS && clock_s() + rest_s < deadline_s
      if (warm && !few && rest_s > 1.5 * loop$allowed_s && count - last[2] > 3) plan(real_each_s)
      else width <<- max(min(4 * size, floor(loop$allowed_s / STOPS / real_each_s)), 1)
    }
    from <- if (is.null(starts)) last[2] + 1 else c(starts[starts > last[2]], count + 1)[1]
    if (from > count) {
      if (!is.null(starts)) settle(timed, count, sizes, rare)
      return(NULL)
    }
    if (from > last[2] + 1) skip(c(wall = 0, cpu = 0), count = from - last[2] - 1)
    last <<- c(from, if (from %in% rare) from else min(from + width - 1, count, rare[rare > from] - 1))
    list(range = last, start = function() {
      real_s <<- clock_s()
      before <<- job_times()
    })
  }
}

# The iterations that were left out cost what their neighbours in place, or in size, did.
settle <- function(timed, count, sizes, rare) {
  jumps <- which(timed[-1, 1] > timed[-nrow(timed), 2] + 1)
  # What ran before the last stretch at the start may have been warming up.
  steady <- timed[min(jumps, nrow(timed)):nrow(timed), , drop = FALSE]
  if (nrow(steady) > 2 && steady[1, 1] == 1) steady <- steady[-1, , drop = FALSE]
  apart <- timed[timed[, 1] == timed[, 2] & timed[, 1] %in% rare, , drop = FALSE]
  plain <- vapply(seq_len(nrow(steady)), function(n) !any(rare >= steady[n, 1] & rare <= steady[n, 2]), NA)
  if (any(plain)) steady <- steady[plain, , drop = FALSE]
  places <- (steady[, 1] + steady[, 2]) / 2
  if (is.null(sizes)) {
    at <- (timed[jumps, 2] + timed[jumps + 1, 1]) / 2
    weights <- timed[jumps + 1, 1] - timed[jumps, 2] - 1
  } else {
    places <- mapply(function(from, to) mean(sizes[from:to]), steady[, 1], steady[, 2])
    at <- sizes[-unlist(Map(`:`, timed[, 1], timed[, 2]))]
    weights <- rep(1, length(at))
  }
  cost <- c(wall = 0, cpu = 0)
  cost[] <- vapply(3:4, function(column) sum(weights * between(places, steady[, column], at)), 0)
  error_s <- cost[["wall"]] * scatter(places, steady[, 3])
  if (nrow(apart)) {
    left_out <- sum(rare > timed[findInterval(rare, timed[, 1]), 2])
    usual <- vapply(3:4, function(column) mean(between(places, steady[, column], apart[, 1])), 0)
    more <- left_out * pmax(colMeans(apart[, 3:4, drop = FALSE]) - usual, 0)
    cost <- cost + more
    error_s <- sqrt(error_s^2 + (LONE_SCATTER * more[[1]])^2)
  }
  skip(cost, error_s = error_s)
}

between <- function(places, costs, at) {
  if (length(unique(places)) < 2) return(rep(mean(costs), length(at)))
  stats::approx(places, costs, at, rule = 2, ties = mean)$y
}

# One standard error of the total, as a share of it, from how well neighbours tell each cost.
scatter <- function(places, costs) {
  if (length(costs) < 3) return(0.3)
  inner <- order(places)[-c(1, length(costs))]
  misses <- vapply(inner, function(n) costs[n] - between(places[-n], costs[-n], places[n]), 0)
  (1 + 2 / length(inner)) * sqrt(mean(misses^2) / 1.5 / length(costs)) / max(mean(costs), 1e-9)
}

# The places at which a periodic test has its rarer outcome.
rare_items <- function(site, items, envir) {
  bound <- `names<-`(list(items), sites[[site]]$changes$variable)
  found <- lapply(sites[[site]]$periodic, function(test) {
    holds <- as.logical(quietly(eval(test, bound, envir)))
    if (length(holds) == length(items) && !anyNA(holds)) which(holds == (mean(holds) < 0.5))
  })
  # Of several, the rarest is likeliest to be dear.
  found <- Filter(length, found)
  if (length(found)) found[[which.min(lengths(found))]]
}

open_loop <- function(site, items, envir) {
  if (is.factor(items)) items <- as.character(items)
  if (!is.atomic(items) && !is.list(items) || is.object(items)) items <- unclass(as.list(unclass(items)))
  loop <- enter(site, length(items))
  following <- stretches(loop, function() sizes_of(items), function() rare_items(site, items, envir))
  filler <- filler_of(sites[[site]]$changes, items, envir)
  range <- c(0, 0)
  ran <- 0
  more <- function() {
    stretch <- following()
    from_s <- clock_s()
    to <- if (is.null(stretch)) length(items) else stretch$range[1] - 1
    bytes <- filler(range, to)
    if (to > range[2]) skip(c(wall = from_s - clock_s(), cpu = from_s - clock_s()), bytes = bytes)
    if (is.null(stretch)) {
      leave(loop, ran)
      return(FALSE)
    }
    range <<- stretch$range
    ran <<- ran + range[2] - range[1] + 1
    stretch$start()
    TRUE
  }
  list(more = ours(more), items = function() items[range[1]:range[2]])
}
