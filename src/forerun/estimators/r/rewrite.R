# Rewrites a script's loops and its calls of the lapply family, so that they can be sampled.

APPLIERS <- c("lapply", "sapply", "vapply", "replicate", "Map", "mapply", "apply", "mclapply")
# What is inside these is read as code by others, and must stay as it is.
QUOTING <- c("quote", "bquote", "substitute", "expression", "~", "[", "alist", "%dopar%")
WRITERS <- "^(write|fwrite|save|ggsave|png|pdf|jpeg|sink)"
READERS <- "^(read|fread|load$|list\\.files|Sys\\.glob|dir$|scan$)"
sites <- list()

name_of <- function(call) {
  head <- call[[1]]
  if (is.call(head) && identical(head[[1]], quote(`::`))) head <- head[[3]]
  if (is.name(head)) as.character(head) else ""
}

calls_any <- function(code, pattern) {
  any(grepl(pattern, setdiff(all.names(code), all.vars(code))))
}

# The calls within `code`, without those inside the calls that `stop_at` names.
calls_in <- function(code, stop_at = character()) {
  if (!is.call(code)) return(list())
  found <- list(code)
  if (name_of(code) %in% stop_at) return(found)
  parts <- as.list(code)
  for (n in which(vapply(parts, is.call, NA))) found <- c(found, calls_in(parts[[n]], stop_at))
  found
}

add_site <- function(file, line, body, ...) {
  sites[[length(sites) + 1]] <<- list(file = file, line = line, writes = calls_any(body, WRITERS), ...)
  state$quiet[length(sites)] <- 1
  length(sites)
}

# `placed` is the same code with its source references, which give the lines.
rewrite <- function(code, placed, file, line, in_function = FALSE) {
  if (!is.call(code) || (name <- name_of(code)) %in% QUOTING) return(code)
  if (name == "sys.nframe" && !in_function) return(0L)
  original <- code
  places <- if (name == "{") attr(placed, "srcref")
  for (n in which(vapply(as.list(code), is.call, NA))) {
    at <- if (n <= length(places)) places[[n]][[1]] else line
    code[[n]] <- rewrite(code[[n]], placed[[n]], file, at, in_function || name == "function")
  }
  if (name == "for") return(rewrite_for(code, original, file, line))
  if (name %in% c("while", "repeat")) return(watched(code, file, line))
  if (name %in% APPLIERS) {
    applier <- if (name == "mclapply") parallel::mclapply else baseenv()[[name]]
    sampler <- stand_in_for(name, length(sites) + 1)
    site <- add_site(file, line, original, applier = applier, stand_in = sampler)
    code[[1]] <- bquote(.forerun$stand_in(.(site), .(code[[1]])))
  }
  if (name == "source") code[[1]] <- quote(.forerun$source)
  code
}

# A loop that has to run whole says so while it runs, to explain a lower bound. It does
# that only the first two times, since it may be a small loop inside another.
watched <- function(code, file, line) {
  site <- add_site(file, line, NULL)
  bquote({
    if (.forerun$quiet[[.(site)]] < 3) .forerun$unreadable(.(site))
    .(code)
    if (.forerun$quiet[[.(site)]] < 3) .forerun$ended(.(site))
    invisible()
  })
}

# Tests such as `i %% 50 == 0`, which can be worked out for every item at once.
periodic_tests <- function(body, variable) {
  branches <- Filter(function(call) name_of(call) == "if", calls_in(body, "function"))
  Filter(function(test) {
    called <- setdiff(all.names(test), all.vars(test))
    "%%" %in% called && as.character(variable) %in% all.vars(test) &&
      all(called %in% c("%%", "==", "!=", "(", "+", "-", "!"))
  }, lapply(branches, `[[`, 2))
}

rewrite_for <- function(code, original, file, line) {
  variable <- code[[2]]
  inner <- calls_in(original[[4]], c("for", "while", "repeat", "function"))
  leaves <- calls_in(original[[4]], "function")
  if ("break" %in% vapply(inner, name_of, "") || "return" %in% vapply(leaves, name_of, "")) {
    return(watched(code, file, line))
  }
  site <- add_site(file, line, original[[4]], changes = changes_of(original[[4]], variable),
                   periodic = periodic_tests(original[[4]], variable))
  held <- as.name(paste0(".forerun", site))
  bquote({
    .(held) <- .(code[[3]])
    if (length(.(held)) <= .forerun$quiet[[.(site)]]) {
      .(call("for", variable, held, original[[4]]))
    } else {
      .(held) <- .forerun$loop(.(site), .(held), environment())
      while (.(held)$more()) .(call("for", variable, bquote(.(held)$items()), code[[4]]))
    }
    .(held) <- NULL
  })
}
