# Hardens what is built from here on: position independence, full RELRO, stack guards and glibc's
# checked functions.

add_compile_options(-fPIE -fstack-protector-strong -fstack-clash-protection)
add_link_options(-Wl,-z,relro,-z,now,-z,noexecstack)

# glibc fortifies only optimised code. A level in CFLAGS, as distributions set one, is kept. Fortifying also
# demands the result of calls that are only a best effort, which a cast to void does not silence.
if(CMAKE_BUILD_TYPE MATCHES Rel AND NOT CMAKE_C_FLAGS MATCHES _FORTIFY_SOURCE)
  add_compile_options(-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3)
endif()
add_compile_options(-Wno-unused-result)
