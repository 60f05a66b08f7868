# Gives a `for` loop's variables what the iterations that were left out would have put in them.

MOST_FILLED_BYTES <- 2^31

# The variables that a body sets, and the places in them that the loop's variable picks.
changes_of <- function(body, variable) {
  calls <- calls_in(body, "function")
  assignments <- Filter(function(call) name_of(call) %in% c("<-", "=", "<<-"), calls)
  targets <- lapply(assignments, `[[`, 2)
  owners <- vapply(targets, function(target) c(all.vars(target), "")[1], "")
  # A variable that an iteration sets afresh carries nothing to the next.
  builds <- function(call, owner) is.call(call[[2]]) || owner %in% all.vars(call[[3]])
  carried <- setdiff(owners, c("", owners[!as.logical(Map(builds, assignments, owners))]))
  counters <- lapply(Filter(function(call) name_of(call) == "for", calls), `[[`, 2)
  inner <- vapply(c(counters, Filter(is.name, targets)), as.character, "")
  variable <- as.character(variable)
  picked <- Filter(function(target) is.call(target) && variable %in% all.vars(target), targets)
  list(
    variable = variable,
    names = setdiff(carried, variable),
    places = unique(lapply(picked, widened, variable, inner))
  )
}

# `x[[i]]` as `x[i]`, and `x[i, j]` as `x[i, ]`, so that one assignment fills many iterations.
widened <- function(target, variable, inner) {
  while (is.call(target[[2]]) && variable %in% all.vars(target[[2]])) target <- target[[2]]
  if (name_of(target) == "[[") target[[1]] <- quote(`[`)
  for (n in seq_along(target)[-(1:2)]) {
    names <- all.vars(target[[n]])
    if (!variable %in% names && any(names %in% inner)) target[n] <- alist(, )[1]
  }
  target
}

# Returns function(range, to), to call after each stretch. It fills in up to iteration `to`, and
# returns the bytes that the copies share, but that the real job would not.
filler_of <- function(changes, items, envir) {
  before <- list()
  function(range, to) {
    bytes <- 0
    if (to > range[2]) {
      times <- (to - range[2]) / (range[2] - range[1] + 1)
      for (place in changes$places) bytes <- bytes + quietly(copy_places(place, changes$variable, items, range, to, envir))
      indexed <- vapply(changes$places, function(place) all.vars(place)[1], "")
      for (name in setdiff(changes$names, indexed)) {
        bytes <- bytes + quietly(grow(name, before[[name]], times, envir))
      }
    }
    before <<- sapply(changes$names, function(name) extent(get0(name, envir)), simplify = FALSE)
    bytes
  }
}

quietly <- function(code) tryCatch(suppressWarnings(code), error = function(error) 0)

copy_places <- function(place, variable, items, range, to, envir) {
  left_out <- (range[2] + 1):to
  with_items <- function(at) do.call(substitute, list(place, `names<-`(list(unlist(items[at])), variable)))
  copies <- eval(with_items(rep_len(range[1]:range[2], length(left_out))), envir)
  owner <- holder(all.vars(place)[1], envir)
  eval(call("<-", with_items(left_out), copies), owner)
  shared_bytes(eval(with_items(range[1]:range[2]), envir)) * length(left_out) / (range[2] - range[1] + 1)
}

holder <- function(name, envir) {
  while (!exists(name, envir, inherits = FALSE)) envir <- parent.env(envir)
  envir
}

extent <- function(value) {
  count <- if (is.numeric(value) && length(value) == 1 && isTRUE(value == round(value))) value[[1]]
  list(rows = NROW(value), columns = NCOL(value), count = count)
}

# Repeats the rows, columns or items that the last stretch appended, or goes on counting.
grow <- function(name, before, times, envir) {
  value <- get0(name, envir)
  now <- extent(value)
  again <- function(from, to) c(seq_len(to), rep_len((from + 1):to, round((to - from) * times)))
  bytes <- 0
  if (is.environment(value)) return(0)
  if (is.matrix(value) && !before$rows && now$columns < now$rows) before <- list(rows = now$rows, columns = 0)
  if (now$rows > before$rows || now$columns > before$columns) {
    if (as.numeric(utils::object.size(value)) * times * (1 - before$rows / now$rows) > MOST_FILLED_BYTES) {
      emit("note", "short_container", "", 0)
      return(0)
    }
    if (now$rows <= before$rows) {
      value <- value[, again(before$columns, now$columns), drop = FALSE]
    } else if (length(dim(value)) == 2) {
      value <- value[again(before$rows, now$rows), , drop = FALSE]
      if (is.data.frame(value)) rownames(value) <- NULL
    } else {
      bytes <- shared_bytes(value[(before$rows + 1):now$rows]) * times
      value <- value[again(before$rows, now$rows)]
    }
  } else if (!is.null(now$count) && !is.null(before$count)) {
    value[] <- as.vector(value + round((now$count - before$count) * times), typeof(value))
  }
  assign(name, value, envir = holder(name, envir))
  bytes
}

shared_bytes <- function(values) {
  if (!is.list(values) || is.data.frame(values)) return(0)
  some <- values[seq_len(min(length(values), 50))]
  as.numeric(utils::object.size(some)) * length(values) / max(length(some), 1)
}

GROUPERS <- c("split", "unique", "levels", "duplicated", "distinct", "group_split", "group_by")
LONG_S <- 0.5
copied <- character() # variables that hold copies, or were made from such
grouped <- character() # and those made from their distinct values, which are too few

# Called after each of the script's statements.
follow_copies <- function(code, has_jumped, looped_s, file, line) {
  if (!has_jumped && !length(copied)) return()
  calls <- calls_in(code, "function")
  # What a loop's body sets for itself says nothing of a later loop's variable of that name.
  heads <- calls_in(code, c("function", "for"))
  heads <- unlist(lapply(heads, function(call) if (name_of(call) == "for") calls_in(call[[3]]) else call))
  groups <- any(all.vars(code) %in% grouped) || any(vapply(heads, function(call) {
    name_of(call) %in% GROUPERS && any(all.vars(if (length(call) > 1) call else code) %in% copied)
  }, NA))
  if (groups && looped_s > LONG_S) emit("note", "short_result", file, line)
  assignments <- Filter(function(call) name_of(call) %in% c("<-", "=", "<<-"), calls)
  set <- vapply(assignments, function(call) c(all.vars(call[[2]]), "")[1], "")
  if (has_jumped || any(all.vars(code) %in% copied)) copied <<- union(copied, set)
  if (groups) grouped <<- union(grouped, set)
}
