FLAGS = -O1 -Wall -Werror -MMD -fsanitize=fuzzer-no-link
CFLAGS = $(FLAGS)
CXXFLAGS = $(FLAGS)

# The harness is in the archive too.
target: library.o harness.o
	$(AR) rcs all.a $^
	$(CXX) -fsanitize=fuzzer all.a -o $@
