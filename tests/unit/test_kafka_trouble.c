#include <string.h>

#include "scheduler/kafka_trouble.h"
#include "tests/unit/unit.h"

#define HANG_UP "SSL routines::unexpected eof while reading (after 18ms in state SSL_HANDSHAKE)"
#define RESET "Receive failed: Connection reset by peer (after 2ms in state APIVERSION_QUERY)"
#define ALERT "SSL routines::sslv3 alert bad certificate (after 9ms in state SSL_HANDSHAKE)"

/* Two failures in a row, and what the error must then say. */
static const char *const failures[][3] = {
    {"SSL handshake failed: " HANG_UP, HANG_UP, "takes no TLS"},
    {"Disconnected while requesting ApiVersion", RESET, "needs TLS or SASL"},
    {ALERT, HANG_UP, "a certificate that the broker trusts"},
    {RESET, ALERT, "a certificate that the broker trusts"},
    {RESET, "Connection refused (after 0ms in state CONNECT)", "start it"},
};

START_TEST(the_cure_does_not_depend_on_how_a_hang_up_is_noticed)
{
    enum { SYSLOG_INFO = 6 };
    struct error err;
    kafka_trouble_forget();
    kafka_trouble_log(NULL, SYSLOG_INFO, "FAIL", failures[_i][0]);
    kafka_trouble_log(NULL, SYSLOG_INFO, "FAIL", failures[_i][1]);
    kafka_trouble_explain("kafka:9092", RD_KAFKA_RESP_ERR__TRANSPORT, &err);
    ck_assert_msg(strstr(err.message, failures[_i][2]), "%s", err.message);
}
END_TEST

void add_tests(TCase *tests)
{
    ADD_TABLE(tests, the_cure_does_not_depend_on_how_a_hang_up_is_noticed, failures);
}
