# Runs a user's R script with its loops sampled. Rscript starts this file in the script's place.
# It needs base R only, and leaves one name on the search path: `.forerun`.
#
# Each line of the trace is a kind of event and its figures, separated by tabs:
#   own SECONDS | note CODE FILE LINE | open FILE LINE | shut
#   jump SECONDS CPU_SECONDS ERROR_SECONDS BYTES ITERATIONS
#   loop FILE LINE ITERATIONS RAN SECONDS
local(envir = new.env(parent = baseenv()), {
  began_s <- as.numeric(Sys.time())
  # R compiles a function at its second call. For ours that takes longer than they ever run, and
  # would be timed as the job's work.
  jit_level <- compiler::enableJIT(0)
  with_jit <- function(level, code) {
    before <- .Internal(enableJIT(level))
    on.exit(.Internal(enableJIT(before)))
    code
  }
  ours <- function(f) function(...) with_jit(0, f(...))
  theirs <- function(code) with_jit(jit_level, code)

  folder <- Sys.getenv("FORERUN_R_FOLDER")
  script <- Sys.getenv("FORERUN_R_SCRIPT")
  deadline_s <- as.numeric(Sys.getenv("FORERUN_R_DEADLINE"))
  allowance_s <- as.numeric(Sys.getenv("FORERUN_R_ALLOWANCE"))
  main_pid <- Sys.getpid()
  state <- new.env()
  state$quiet <- numeric() # for each site, the length up to which it runs as written
  for (part in c("rewrite.R", "sampling.R", "filling.R", "applying.R")) {
    sys.source(file.path(dirname(folder), "r", part), environment(), keep.source = FALSE)
  }

  emit <- function(...) {
    if (Sys.getpid() == main_pid) {
      cat(paste(..., sep = "\t"), "\n", sep = "", file = file.path(folder, "trace"), append = TRUE)
    }
  }

  run_file <- function(path, envir, prints) {
    from_s <- clock_s()
    code <- parse(path, keep.source = TRUE)
    lines <- vapply(attr(code, "srcref"), `[[`, 0, 1)
    plain <- parse(path, keep.source = FALSE)
    rewritten <- lapply(seq_along(code), function(n) rewrite(plain[[n]], code[[n]], path, lines[n]))
    emit("own", clock_s() - from_s)
    result <- list(value = NULL)
    for (n in seq_along(code)) {
      if (!is.null(state$wrote) && calls_any(plain[[n]], READERS)) {
        emit("note", "short_file", state$wrote$file, state$wrote$line)
      }
      before <- c(jumps, looped_s)
      result <- theirs(withVisible(eval(rewritten[[n]], envir)))
      follow_copies(plain[[n]], jumps > before[1], looped_s - before[2], path, lines[n])
      if (prints && result$visible) {
        if (isS4(result$value)) methods::show(result$value) else print(result$value)
      }
    }
    invisible(result)
  }

  state$source <- function(file, local = FALSE, ...) {
    envir <- if (isTRUE(local)) parent.frame() else if (isFALSE(local)) globalenv() else local
    if (...length() || !is.character(file) || !file.exists(file)) {
      return(source(file, local = envir, ...))
    }
    with_jit(0, run_file(file, envir, prints = FALSE))
  }
  state$loop <- ours(open_loop)
  state$stand_in <- stand_in
  state$unreadable <- ours(function(site) emit("open", sites[[site]]$file, sites[[site]]$line))
  state$ended <- ours(function(site) {
    state$quiet[site] <- state$quiet[site] + 1
    emit("shut")
  })

  # A script finds itself by --file.
  arguments <- sub("^--file=.*", "--file=", commandArgs())
  arguments[match("--file=", arguments, 0)] <- paste0("--file=", script)
  unlockBinding("commandArgs", baseenv())
  assign("commandArgs", envir = baseenv(), function(trailingOnly = FALSE) {
    if (!trailingOnly) arguments else arguments[-seq_len(match("--args", arguments, length(arguments)))]
  })
  lockBinding("commandArgs", baseenv())

  assign(".forerun", state, envir = as.environment("Autoloads"))
  Sys.unsetenv(c("FORERUN_R_FOLDER", "FORERUN_R_SCRIPT", "FORERUN_R_DEADLINE", "FORERUN_R_ALLOWANCE"))
  emit("own", clock_s() - began_s)
  run_file(script, globalenv(), prints = TRUE)
  invisible()
})
