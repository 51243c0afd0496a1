#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "tests/support/rig.h"

namespace libpager::test {

// A real pagerd, which every pager that is made while this lives must join.
class TestDaemon {
 public:
  static bool IsBuilt() { return std::getenv("PAGER_TEST_DAEMON") != nullptr; }

  TestDaemon() = default;
  ~TestDaemon() { Kill(); }
  TestDaemon(const TestDaemon&) = delete;
  TestDaemon& operator=(const TestDaemon&) = delete;

  const TempFolder& folder() const { return folder_; }

  void Start(Bytes bytes) {
    std::string program = std::getenv("PAGER_TEST_DAEMON");
    std::string budget = "--budget=" + std::to_string(bytes) + "B";
    std::string rules = "--config=" + folder_.Write("rules.json", "{}");
    const std::array<char*, 4> arguments{program.data(), budget.data(), rules.data(), nullptr};
    std::array<int, 2> errors{};
    ASSERT_EQ(pipe2(errors.data(), O_CLOEXEC), 0);
    errors_ = Descriptor(errors[0]);
    const Descriptor written(errors[1]);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, written.get(), STDERR_FILENO);
    ASSERT_EQ(posix_spawn(&process_, program.c_str(), &actions, nullptr, arguments.data(), environ),
              0);
    posix_spawn_file_actions_destroy(&actions);
    std::array<char, 256> first_words{};
    ASSERT_GT(read(errors[0], first_words.data(), first_words.size() - 1), 0);
    ASSERT_THAT(first_words.data(), ::testing::StartsWith("pagerd: listening at"));
  }

  void Kill() {
    if (process_ == 0) return;
    kill(process_, SIGKILL);
    waitpid(std::exchange(process_, 0), nullptr, 0);
  }

 private:
  TempFolder folder_;
  const ScopedVariable socket_{"PAGER_SOCKET", folder_.Write("rules.json", "") + ".sock"};
  const ScopedVariable required_{"PAGER_REQUIRE_DAEMON", "1"};
  pid_t process_ = 0;
  Descriptor errors_;
};

}  // namespace libpager::test
