# The tests build the application outside the checkout. This only shows it to the linters.
add_library(package_app OBJECT EXCLUDE_FROM_ALL app/app.cpp)
target_link_libraries(package_app PRIVATE Backplane::backplane)
