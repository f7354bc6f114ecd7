pkg_check_modules(CHECK REQUIRED IMPORTED_TARGET check)

# Each unit/test_NAME.c defines add_tests, and is a program of its own.
add_library(unit_main OBJECT unit/main.c)
target_link_libraries(unit_main PUBLIC guest cli PkgConfig::CHECK)
file(GLOB unit_tests CONFIGURE_DEPENDS unit/test_*.c)
foreach(source ${unit_tests})
  get_filename_component(name "${source}" NAME_WE)
  add_executable(${name} "${source}")
  target_link_libraries(${name} unit_main)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

foreach(name floor load)
  add_executable(bench_${name} bench/${name}.c)
  target_link_libraries(bench_${name} scheduler)
endforeach()

add_executable(run_script coord/run_script.c)
target_link_libraries(run_script coord)
