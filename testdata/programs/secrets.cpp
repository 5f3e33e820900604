// Holds $API_TOKEN, a variable that it sets itself, and a customer's name in many forms, and then dies as argv[1] says.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>
#include <unistd.h>
#include <vector>

struct Request {
    char header[256];
    std::string customer;
    uint64_t first_word;
};

int *volatile nowhere;

void smash(const char *text) {
    char small[8];
    memcpy(small, text, 40);
}

int send(const std::string &way, const char *token, const char *tail, const char *late, Request &request) {
    std::vector<std::string> both{token, request.customer};
    std::vector<uint8_t> buffer(token, token + strlen(token));
    int *overwritten;
    memcpy(&overwritten, way == "pointer" ? tail : request.customer.c_str() + 11 + (way == "short"), sizeof overwritten);
    if (way == "short") memset((char *)&overwritten + 6, 0, 2);
    if (way == "pointer" || way == "customer" || way == "short") return overwritten[2];
    if (way == "return") smash(tail);
    // The token lies across the end of what is read of a message.
    if (way == "throw") throw std::runtime_error("refused " + both[0] + std::string(940, '.') + token);
    // It lies across the start of what the recorder keeps of a path.
    if (way == "open") return fgetc(fopen(("/none/" + both[0] + std::string(110, '_')).c_str(), "r"));
    if (way == "wait") puts("ready"), fflush(stdout), pause();
    return *nowhere;
}

int main(int, char **words) {
    const char *token = getenv("API_TOKEN");
    setenv("LATE", (std::string("set-later-") + "zyxwvu").c_str(), 1);
    Request request{{}, std::string("Wilhel") + "mina Oakhurst", 0};
    // The token lies across the end of what is quoted of a string.
    snprintf(request.header, sizeof request.header, "%100s Bearer %s", "", token);
    memcpy(&request.first_word, token, sizeof request.first_word);
    return send(words[1], token, token + 9, getenv("LATE"), request);
}
