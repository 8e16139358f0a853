// The sanitizers ask a program for these before main.

#define LOG_TO_FINDINGS "log_exe_name=1:log_path='" XLAUNCH_FINDINGS "/report'"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
// SIGABRT is left alone: the watchdog sends it to ask a stuck worker for its stack.
extern "C" const char* __asan_default_options() {
  return LOG_TO_FINDINGS
      ":detect_stack_use_after_return=1:strict_init_order=1:check_initialization_order=1";
}

extern "C" const char* __ubsan_default_options() {
  return LOG_TO_FINDINGS ":print_stacktrace=1";
}

extern "C" const char* __tsan_default_options() {
  return LOG_TO_FINDINGS ":second_deadlock_stack=1:exitcode=0:ignore_noninstrumented_modules=1";
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
