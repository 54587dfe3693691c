# Fails unless each pattern of the GoogleTest filter FILTER, positive or negative, matches a test
# of the program TESTS. GoogleTest itself passes when a renamed test drops out of a filter.
string(REGEX MATCHALL "[^:-]+" patterns "${FILTER}")
foreach(pattern IN LISTS patterns)
  execute_process(COMMAND "${TESTS}" --gtest_list_tests "--gtest_filter=${pattern}"
    OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
  if(NOT listing MATCHES "\n  [A-Za-z]")
    message(FATAL_ERROR "The filter pattern ${pattern} matches no test of ${TESTS}")
  endif()
endforeach()
