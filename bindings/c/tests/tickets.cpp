// Tickets that are entered, moved, replaced and dropped, and a wait.

#include <chrono>
#include <opscope.hpp>
#include <thread>
#include <utility>
#include <vector>

static_assert(!std::is_copy_constructible<opscope::Ticket>::value, "a ticket has one owner");
static_assert(!std::is_copy_assignable<opscope::Ticket>::value, "a ticket has one owner");
static_assert(std::is_nothrow_move_constructible<opscope::Ticket>::value, "containers can move it");

static void sleep_ms(int ms) { std::this_thread::sleep_for(std::chrono::milliseconds(ms)); }

static void work(std::vector<opscope::Ticket> tickets) {
  for (opscope::Ticket &ticket : tickets) {
    OPSCOPE_TICKET_ENTER(ticket);
    OPSCOPE_SCOPE("job");
  }
  tickets[0].ready();
  OPSCOPE_TICKET_ENTER(tickets[0]);
  OPSCOPE_SCOPE("under_a_used_ticket");
}

int main() {
  std::vector<opscope::Ticket> tickets;
  {
    // A custom operator ends with its last ticket, so one that leaked would leave this open.
    OPSCOPE_CUSTOM("Cancelled");
    opscope::Ticket dropped;
    tickets.emplace_back();
  }
  {
    OPSCOPE_SCOPE("push");
    tickets[0] = opscope::Ticket();
    opscope::Ticket &same = tickets[0];
    tickets[0] = std::move(same);
    opscope::Ticket moved;
    tickets.push_back(std::move(moved));
  }
  sleep_ms(20);
  for (opscope::Ticket &ticket : tickets) ticket.ready();
  sleep_ms(10);
  std::thread(work, std::move(tickets)).join();

  OPSCOPE_SCOPE("blocked");
  OPSCOPE_WAIT();
  sleep_ms(30);
#ifndef OPSCOPE_OFF
  return *opscope_last_error() != '\0';
#endif
}
