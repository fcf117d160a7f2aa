# Lets the linters see it. test_cache.py builds it in several ways.
add_library(baker OBJECT EXCLUDE_FROM_ALL baker.c)
target_link_libraries(baker PRIVATE Backplane::sdk)
